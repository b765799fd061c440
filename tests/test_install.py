"""tconform away from its checkout: from a wheelhouse, with neither nox nor an index."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import torch

SELECTION = ("-k", "forward/ and eager or kept_tokens and qwen2", "--no-explain")


def test_a_wheelhouse_gives_the_checkouts_results(tconform, tmp_path):
    expected = tconform("matrix", "4.43.4", *SELECTION).results["subjects"][0]["checks"]
    assert tconform("wheelhouse", "my wheels", "4.43.4").code == 0
    (ours,) = (tmp_path / "my wheels").glob("tconform-*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(ours).namelist()} == {
        "tconform"
    }

    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    from_wheels = ["--no-index", "--find-links", tmp_path / "my wheels"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "-q",
            "--python",
            python,
            *from_wheels,
            "tconform",
        ],
        check=True,
    )
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    # The user's own packages and files, none of which may be taken for ours or for the subject.
    for place in (packages, tmp_path):
        for name in ("transformers", "accelerate", "peft", "fixtures"):
            (place / name).mkdir()
            (place / name / "__init__.py").write_text("raise ImportError('not this one')")
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nonesuch")

    offline = {"TCONFORM_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    run = tconform(
        "matrix", "4.43", *SELECTION, "--wheelhouse", "my wheels", python=python, **offline
    )
    assert run.code == 0, run.err
    assert run.results["subjects"][0]["checks"] == expected

    (wheel,) = (tmp_path / "my wheels").glob("transformers-*.whl")
    assert (
        tconform("matrix", wheel, *SELECTION, python=python, **offline).results["subjects"][0][
            "checks"
        ]
        == expected
    )
    (tmp_path / "cache/mine.txt").write_text("mine")
    assert tconform("cache", "prune", "--all", **offline).code == 0
    assert [file.name for file in (tmp_path / "cache").rglob("*") if file.is_file()] == ["mine.txt"]
