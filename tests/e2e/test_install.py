"""tconform away from its checkout: from a git URL, and from a wheelhouse with no index."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch

from tconform.support.paths import ROOT

SELECTION = ("-k", "forward/ and eager or kept_tokens and qwen2", "--no-explain")


def checks_of(run):
    assert run.code == 0, run.err
    return [subject["checks"] for subject in run.results["subjects"]]


@pytest.fixture
def installed(tmp_path):
    """Install tconform into a new environment, among packages and files that are not ours."""

    def install(*arguments):
        venv.create(tmp_path / "env")
        python = tmp_path / "env/bin/python"
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
        subprocess.run([*uv, *arguments], check=True)
        (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
        (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
        for place in (packages, tmp_path):
            for name in ("transformers", "accelerate", "peft", "fixtures"):
                (place / name).mkdir()
                (place / name / "__init__.py").write_text("raise ImportError('not this one')")
        (tmp_path / "conftest.py").write_text("raise SystemExit")
        (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nonesuch")
        return python

    return install


def test_a_git_url_gives_the_checkouts_results(tconform, installed, tmp_path):
    expected = checks_of(tconform("matrix", "4.42", "4.43", *SELECTION))
    clone = tmp_path / "clone"
    for name in ("src", "suites", "fixtures"):
        shutil.copytree(ROOT / name, clone / name)
    (clone / "reports").mkdir()
    for name in ("pyproject.toml", "README.md", ".gitignore", "reports/history.json"):
        shutil.copy(ROOT / name, clone / name)
    identity = ["-c", "user.name=tconform", "-c", "user.email=tconform@example.invalid"]
    for step in (["init"], ["add", "--all"], ["commit", "--message", "all"]):
        subprocess.run(["git", "-C", clone, *identity, *step], check=True, capture_output=True)

    python = installed(f"git+{clone.as_uri()}")
    run = tconform("matrix", "4.42", "4.43", *SELECTION, "--fresh", python=python)
    assert checks_of(run) == expected
    assert "SinkCache" in tconform("advise", "4.43", python=python).out


@pytest.mark.slow
def test_a_wheelhouse_gives_the_checkouts_results(tconform, installed, tmp_path):
    expected = checks_of(tconform("matrix", "4.43.4", *SELECTION))
    assert tconform("wheelhouse", "my wheels", "4.43.4").code == 0
    (ours,) = (tmp_path / "my wheels").glob("tconform-*.whl")
    tops = {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(ours).namelist()}
    assert tops == {"tconform"}

    python = installed("--no-index", "--find-links", tmp_path / "my wheels", "tconform")
    offline = {"TCONFORM_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    (wheel,) = (tmp_path / "my wheels").glob("transformers-*.whl")
    for spec in ("4.43", wheel):
        arguments = ("matrix", spec, *SELECTION, "--wheelhouse", "my wheels")
        assert checks_of(tconform(*arguments, python=python, **offline)) == expected
    (tmp_path / "cache/mine.txt").write_text("mine")
    assert tconform("cache", "prune", "--all", **offline).code == 0
    left = (file for file in (tmp_path / "cache").rglob("*") if file.is_file())
    assert [file.name for file in left if file.stat().st_size] == ["mine.txt"]  # locks are empty


def test_help_and_advice_import_nothing_heavy(tconform):
    for arguments, heavy in [(["--help"], "rich"), (["advise", "4.48.3"], "torch")]:
        run = tconform(*arguments, PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
        assert (run.code, "tconform.cli" in imported, heavy in imported) == (0, True, False)
