"""A user's own script or tests on each build, and their own packages beside it."""

import tarfile

import pytest

FAILS_AFTER_A_BAR = """
import atexit, sys
atexit.register(print, "Loading: 100%|##########| 3/3 [00:00<00:00, 9.00it/s]", file=sys.stderr)
atexit.register(print, "goodbye")
from transformers import OffloadedCache
"""


def spans(run):
    return [(span["first"], span["last"], span["cause"]) for span in run.results["answer"]["spans"]]


@pytest.mark.parametrize(
    "source", [FAILS_AFTER_A_BAR, "def test_it():\n    from transformers import OffloadedCache\n"]
)
def test_a_script_or_a_test_gives_ranges_and_its_exception(tconform, tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    run = tconform("matrix", "4.43.4", "4.45.2", "--script", "mine.py")
    assert run.code == 0, run.err
    (_, last, cause), right = spans(run)
    assert (last, right) == ("4.43.4", ("4.44.0", "4.45.2", "right"))
    assert cause == "fails: ImportError: cannot import name 'OffloadedCache' from 'transformers'"


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("tests/conftest.py", "import nothing"),
        (
            "tests/test_it.py",
            "def test_it():\n    import nothing\nif __name__ == '__main__':\n    pass",
        ),
        ("trains.py", "class Module:\n    def test_step(self): ...\nimport nothing"),
    ],
)
def test_no_layout_hides_a_failure(tconform, tmp_path, file, source):
    (tmp_path / "tests").mkdir()
    (tmp_path / file).write_text(source)
    run = tconform("matrix", "4.43.4", "--script", file.removesuffix("/conftest.py"))
    assert spans(run)[0][2] == "fails: ModuleNotFoundError: No module named 'nothing'"


def test_tests_that_all_skip_prove_nothing(tconform, tmp_path):
    (tmp_path / "test_mine.py").write_text("import pytest\ndef test_it():\n    pytest.skip()\n")
    run = tconform("matrix", "4.43.4", "--script", "test_mine.py")
    assert (run.code, "pytest ran no test" in run.err) == (2, True)


def test_with_is_resolved_with_the_release_and_may_be_source_only(tconform, tmp_path):
    project = tmp_path / "mine-1"
    project.mkdir()
    (project / "mine.py").write_text("")
    (project / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["huggingface-hub<0.25"]\n'
    )
    with tarfile.open(tmp_path / "mine-1.tar.gz", "w:gz") as archive:
        archive.add(project, project.name)
    (tmp_path / "use.py").write_text(
        "import mine, huggingface_hub\nassert huggingface_hub.__version__.startswith('0.24.')\n"
    )
    extra = f"mine @ {(tmp_path / 'mine-1.tar.gz').as_uri()}"
    run = tconform("matrix", "4.43.4", "--script", "use.py", "--with", extra)
    assert spans(run) == [("4.43.4", "4.43.4", "right")], run.err

    (tmp_path / "use.py").write_text("")
    pinned = tconform("matrix", "4.43.4", "--script", "use.py", "--with", "tokenizers==0.13.3")
    environment = pinned.results["subjects"][0]["environment"]
    has_a_stand_in = any("tokenizers" in swap for swap in environment["substitutions"])
    assert environment["packages"]["tokenizers"].startswith("0.21" if has_a_stand_in else "0.19")
    assert "where --with asks for others" in pinned.out
