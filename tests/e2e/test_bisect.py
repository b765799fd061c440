"""Bisect, over real releases and over a small repository."""

import uuid

import pytest

from tconform.builds.git import Repository
from tconform.support.errors import Unusable

SCRIPT = """
import torch
from transformers.models.llama.modeling_llama import rotate_half
assert rotate_half(torch.tensor([1.0, 2.0])).tolist() == [-2, 1]
"""


@pytest.fixture(scope="module")
def clone(git, copy_of_release, tmp_path_factory):
    """A patch on a branch of its own; on main a commit that cannot run, the fault, and its fix."""
    folder = tmp_path_factory.mktemp("clone")
    tree = copy_of_release(folder / "src")
    for model in (tree.folder / "transformers/models").glob("*/modeling_*.py"):
        if model.parent.name not in {"auto", "llama"}:  # to keep the repository small
            model.unlink()
    git(folder, "init", "--quiet", "--initial-branch=main")

    def commit(message):
        tree.append("file_utils.py", f"# {message}")
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message", message)
        git(folder, "tag", message)

    commit("start")
    git(folder, "switch", "--quiet", "--create", "patches")
    commit("patch")
    git(folder, "switch", "--quiet", "main")
    commit("first")
    sound = (tree.folder / "transformers/__init__.py").read_text()
    tree.append("__init__.py", "raise ImportError('half done')")
    commit("unrunnable")
    (tree.folder / "transformers/__init__.py").write_text(sound)
    commit("runnable")
    tree.break_rope()
    commit("fault")
    commit("later")
    tree.edit("models/llama/modeling_llama.py", "rotate_half", "(x2", "(-x2")
    commit("fix")
    commit("last")
    tree.append("file_utils.py", "# not committed")
    return folder


def last_stage(run):
    assert run.code == 0, run.err
    (bisected,) = run.results["bisections"]
    return bisected["stages"][-1]


def test_releases_down_to_the_function(tconform):
    run = tconform("bisect", "--good", "4.42", "--bad", "4.44", "-k", "sink and qwen2")
    assert (last_stage(run)["before"], last_stage(run)["after"]) == ("4.42.4", "4.43.0")
    suspects = run.results["bisections"][0]["explanation"]["suspects"]
    assert "Qwen2ForCausalLM.prepare_inputs_for_generation" in [
        s["function"]["name"] for s in suspects[:3]
    ]
    assert "```python" in run.out


def test_commits_from_the_merge_base_without_touching_the_clone(tconform, clone, git):
    def state():
        return git(clone, "diff"), git(clone, "for-each-ref"), (clone / ".git/index").read_bytes()

    git(clone, "status")
    before = state()
    run = tconform(
        "bisect", "--good", "patch", "--bad", "later", "--repo", clone, "-k", "forward/ and llama"
    )
    assert git(clone, "rev-parse", "fault").startswith(last_stage(run)["after"])
    assert "Skipped" in run.out
    assert state() == before


@pytest.mark.slow
def test_a_script_finds_a_fix(tconform, clone, tmp_path):
    (tmp_path / "probe.py").write_text(SCRIPT)
    stage = last_stage(
        tconform(
            "bisect", "--good", "main", "--bad", "fault", "--repo", clone, "--script", "probe.py"
        )
    )
    assert (stage["fixes"], stage["title"]) == (True, "fix")


def test_both_ends_are_checked_first(tconform, clone, tmp_path):
    (tmp_path / "probe.py").write_text(SCRIPT)
    run = tconform(
        "bisect", "--good", "start", "--bad", "fix", "--repo", clone, "--script", "probe.py"
    )
    assert (run.code, "--bad fix is good" in run.err) == (2, True)


def test_a_git_url_as_a_spec(tconform, clone, git):
    run = tconform(
        "gate",
        f"git+{clone.as_uri()}@fault",
        "-k",
        "forward/ and llama",
        "--no-explain",
        "--profile",
        "quick",
    )
    assert run.code == 1
    assert run.results["subjects"][-1]["environment"]["commit"] == git(clone, "rev-parse", "fault")


@pytest.mark.slow
def test_a_flaky_script_points_to_no_culprit(tconform, clone, tmp_path):
    (tmp_path / "probe.py").write_text(
        "import pathlib, transformers\n"
        "marks = pathlib.Path(transformers.__file__).with_name('file_utils.py').read_text()\n"
        "failures = list(pathlib.Path().glob('failure*'))\n"
        "if '# fault' in marks and len(failures) < 2:\n"
        "    pathlib.Path(f'failure{len(failures)}').touch()\n"
        "    raise SystemExit(1)\n"
    )
    ends = ("--good", "runnable", "--bad", "fault", "--repo", clone)
    run = tconform("bisect", *ends, "--script", "probe.py")
    assert (run.code, "flaky" in run.err, "First bad" in run.out) == (2, True, False)


def test_a_hooks_git_variables_reach_no_repository_of_the_users(tconform, clone, git, tmp_path):
    git(tmp_path, "init", "--quiet", "--initial-branch=patches", "mine")
    git(mine := tmp_path / "mine", "commit", "--allow-empty", "--message", "my work")
    git(mine, "switch", "--quiet", "--create", "other")
    before = files_in(mine)
    spec = f"git+{clone.as_uri()}@{git(clone, 'rev-parse', '--short=9', 'first')}"
    run = tconform("matrix", spec, "-k", "forward/ and llama-eager", GIT_DIR=str(mine / ".git"))
    assert files_in(mine) == before
    assert run.code == 0, run.err


def test_a_blobless_clone_gains_nothing(tconform, git, tmp_path):
    origin = tmp_path / "origin"
    (package := origin / "transformers").mkdir(parents=True)
    git(origin, "init", "--quiet")
    git(origin, "config", "uploadpack.allowFilter", "true")
    for name in ("good", "bad"):
        (package / "__init__.py").write_text(f"state = {name!r}  # {uuid.uuid4()}")
        git(origin, "add", "--all")
        git(origin, "commit", "--message", name)
        git(origin, "tag", name)
    git(
        tmp_path, "clone", "--quiet", "--no-checkout", "--filter=blob:none", origin.as_uri(), "mine"
    )
    (tmp_path / "probe.py").write_text("import transformers\nassert transformers.state == 'good'")
    before = files_in(tmp_path / "mine")
    run = tconform(
        "bisect", "--good", "good", "--bad", "bad", "--repo", "mine", "--script", "probe.py"
    )
    assert files_in(tmp_path / "mine") == before
    assert last_stage(run)["title"] == "bad"


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_shallow_clone_is_told_so(git, tmp_path):
    git(tmp_path, "init", "--quiet", "full")
    for tag in ("old", "new"):
        git(tmp_path / "full", "commit", "--allow-empty", "--message", tag)
        git(tmp_path / "full", "tag", tag)
    git(tmp_path, "clone", "--quiet", "--depth=1", (tmp_path / "full").as_uri(), "shallow")
    git(tmp_path / "shallow", "fetch", "--quiet", "--depth=1", "origin", "tag", "old")
    with pytest.raises(Unusable, match="git fetch --unshallow"):
        Repository(tmp_path / "shallow").merge_base("old", "new")
