"""Bisect, over real releases and over a small repository."""

import subprocess

import pytest

SCRIPT = """
import torch
from transformers.models.llama.modeling_llama import rotate_half
assert rotate_half(torch.tensor([1.0, 2.0])).tolist() == [-2, 1]
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=tconform", "-c", "user.email=tconform@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


@pytest.fixture(scope="module")
def clone(copy_of_release, tmp_path_factory):
    """A patch on a branch of its own; on main a commit that cannot run, the fault, and its fix."""
    folder = tmp_path_factory.mktemp("clone")
    tree = copy_of_release(folder / "src")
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


def test_commits_from_the_merge_base_without_touching_the_clone(tconform, clone):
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


def test_a_git_url_as_a_spec(tconform, clone):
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
    assert run.results["subjects"][1]["environment"]["commit"] == git(clone, "rev-parse", "fault")
