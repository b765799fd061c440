"""What a run says of its findings: the reproducers, the culprit, and each finding in full."""

import shlex
from statistics import median

import pytest


@pytest.fixture(scope="module")
def step(tconform_in, tmp_path_factory):
    checks = "kept_tokens and eager or scaling_follows"
    arguments = ("4.42.4", "4.43.0", "--family", "llama,qwen2", "-k", checks)
    return tconform_in(tmp_path_factory.mktemp("step"), "matrix", *arguments)


def test_reproducers_are_short_and_have_no_shims(step):
    scripts = [file.read_text() for file in step.folder.glob("reports/latest/reproducers/*")]
    code = [[line for line in s.splitlines() if line.strip() and line[0] != "#"] for s in scripts]
    assert median(map(len, code)) <= 30
    assert not any("hasattr" in script for script in scripts)


def test_a_build_is_shown_to_contradict_itself(step, tconform_in):
    (cause,) = (
        c for c in step.results["causes"] if "gives wrong logits once it evicts" in c["title"]
    )
    number = step.results["causes"].index(cause) + 1
    shown = tconform_in(step.folder, "show", number).out
    if command := shown.partition("To explain it: tconform ")[2].partition("\n")[0]:
        assert tconform_in(step.folder, *shlex.split(command)).code == 0
        shown = (step.folder / "reproducer.py").read_text()
    assert "expected = plain" in shown


def test_only_a_confirmed_culprit_is_named(step):
    assert "No culprit was confirmed. To find the commit: tconform bisect --good 4.42.4" in step.out


def test_show_refuses_a_number_that_is_not_there(step, tconform_in):
    run = tconform_in(step.folder, "show", 99)
    assert (run.code, "and no number 99" in run.err) == (2, True)
