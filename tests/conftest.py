import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from packaging.version import Version

from tconform.builds.index import Index
from tconform.builds.overlays import release_folder
from tconform.support.paths import ROOT
from tools.edits import Edit, edited_source

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(pytestconfig):
    """Keep the tests out of the user's cache, but keep their downloads between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCONFORM_CACHE", str(pytestconfig.cache.mkdir("tconform")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that they run the same beside a GPU
        yield


@dataclass
class Run:
    code: int
    out: str
    err: str
    folder: Path

    @property
    def results(self):
        return json.loads((self.folder / "reports/latest/results.json").read_bytes())

    def statuses(self, subject, key="subjects", device="cpu"):
        (found,) = (s for s in self.results[key] if (s["name"], s["device"]) == (subject, device))
        return {check["id"]: check["status"] for check in found["checks"]}


@pytest.fixture(scope="session")
def tconform_in():
    def run(folder, *arguments, python=sys.executable, module="tconform", **environment):
        environment |= {"PYTHONPATH": str(ROOT)} if module == "tools" else {}
        command = [python, "-P", "-m", module, *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        return Run(done.returncode, done.stdout, done.stderr, folder)

    return run


@pytest.fixture
def tconform(tconform_in, tmp_path):
    """Run the command as a user would, in an empty folder."""
    return lambda *arguments, **options: tconform_in(tmp_path, *arguments, **options)


@dataclass
class Tree:
    """A working copy of a release."""

    folder: Path

    def edit(self, file, function, old, new):
        path = self.folder / "transformers" / file
        edit = Edit("test", "", file, function, old, new, "")
        path.write_text(edited_source(edit, path.read_text()))

    def append(self, file, text):
        with (self.folder / "transformers" / file).open("a") as source:
            source.write(f"\n{text}\n")

    def replace(self, file, old, new):
        path = self.folder / "transformers" / file
        source = path.read_text()
        assert old in source
        path.write_text(source.replace(old, new))

    def break_rope(self):
        self.edit("models/llama/modeling_llama.py", "rotate_half", "-x2", "x2")


@pytest.fixture(scope="session")
def copy_of_release():
    def copy(folder, release="4.43.4"):
        source = release_folder(Version(release), Index()).path / "transformers"
        shutil.copytree(
            source, folder / "transformers", ignore=shutil.ignore_patterns("__pycache__")
        )
        return Tree(folder)

    return copy


@pytest.fixture
def new_tree(copy_of_release, tmp_path):
    return copy_of_release(tmp_path / "new tree", "5.27.1")


@pytest.fixture(scope="session")
def git():
    def run(folder, *arguments):
        identity = ["-c", "user.name=tconform", "-c", "user.email=tconform@example.invalid"]
        command = ["git", "-C", folder, *identity, *arguments]
        return subprocess.check_output(command, text=True).strip()

    return run


@pytest.fixture
def tree(copy_of_release, tmp_path):
    return copy_of_release(tmp_path / "my tree")
