"""The gate, on edited copies of a real release."""

import os

import pytest
from packaging.version import Version

from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.builds.specs import Folder, Release
from tconform.running.process import Subject
from tconform.workflows.build_tests import ScriptTest

FEW = ("-k", "forward/ and (llama or qwen2)", "--profile", "quick")
LLAMA = "models/llama/modeling_llama.py"


def test_an_edit_blocks_is_explained_and_can_be_accepted(tconform, tree, tmp_path):
    sound = tconform("gate", tree.folder, *FEW)
    assert sound.code == 0
    assert [subject["name"] for subject in sound.results["subjects"]] == [
        "4.43.4",
        str(tree.folder),
    ]
    assert "Qwen2 ignores its sliding window" in sound.out  # which both have

    # The same size and time, as after a quick edit that a careless cache would miss.
    file = tree.folder / "transformers" / LLAMA
    before = file.stat()
    tree.edit(LLAMA, "rotate_half", "-x2", "+x2")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    broken = tconform("gate", tree.folder, *FEW)
    assert broken.code == 1
    (explanation,) = (cause["explanation"] for cause in broken.results["causes"])
    assert explanation["suspects"][0]["function"]["name"] == "rotate_half"
    assert "layers.0.self_attn.o_proj, at position 1" in explanation["departure"]
    assert "1 row of 2 tokens" in explanation["words"]

    (script,) = (tmp_path / "reports/latest/reproducers").iterdir()
    assert "import tconform" not in script.read_text()
    sides = [Release(Version("4.43.4")), Folder("tree", tree.folder / "transformers")]
    verdicts = [ScriptTest(script, 20)(Subject(prepare(side, Index()))).verdict for side in sides]
    assert verdicts == ["good", "bad"]

    (tmp_path / "accept.toml").write_text(broken.out[broken.out.index("[[accept]]") :])
    assert tconform("gate", tree.folder, *FEW, "--accept", "accept.toml").code == 0
    tree.edit(LLAMA, "rotate_half", "+x2", "-x2")
    mended = tconform("gate", tree.folder, *FEW, "--accept", "accept.toml")
    assert (mended.code, "Stale in accept.toml" in mended.out) == (0, True)
    assert not list(tree.folder.rglob("__pycache__"))


def test_a_bare_package_gets_the_dependencies_of_its_release(tconform, copy_of_release, tmp_path):
    bare = copy_of_release(tmp_path / "bare", "5.27.1")
    run = tconform("gate", bare.folder, "-k", "loads_right and llama", "--profile", "quick")
    assert run.code == 0, run.out
    release, copy = (subject["environment"]["packages"] for subject in run.results["subjects"])
    assert release.keys() == copy.keys()


def test_fail_fast_stops_early(tconform, tree):
    tree.break_rope()
    run = tconform("gate", tree.folder, "--fail-fast", "--no-explain", "--family", "llama")
    assert (run.code, "Stopped early" in run.out) == (1, True)


IN_THE_FIRST_PROCESS = """
import os, pathlib

def rotate_half(x, stock=rotate_half, first=pathlib.Path({file!r})):
    if not first.exists():
        first.write_text(str(os.getpid()))
    return stock(x) * (9 if first.read_text() == str(os.getpid()) else 1)
"""


def test_a_failure_that_a_fresh_process_does_not_show_neither_blocks_nor_passes(
    tconform, tree, tmp_path
):
    tree.append(LLAMA, IN_THE_FIRST_PROCESS.format(file=str(tmp_path / "first")))
    run = tconform("gate", tree.folder, "-k", "forward/ and llama-eager", "--jobs", 1)
    assert (run.code, "not in a fresh process" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import sys; sys.exit(0)", "exited with code 0"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import time; time.sleep(999)", "time limit"),
        ("while True: print('x' * 99999)", "printed more than"),
        (
            "sys.modules[__name__].__file__ = '/elsewhere/transformers/__init__.py'",
            "shadows",
        ),
    ],
)
def test_a_candidate_that_cannot_be_imported(tconform, tree, code, cause):
    tree.append("__init__.py", code)
    run = tconform("gate", tree.folder, *FEW, "--time-limit", 2)
    assert (run.code, cause in run.err) == (2, True)


def test_a_selection_that_nothing_supports(tconform):
    run = tconform("gate", "4.43.4", "-k", "packed", "--family", "reference", "--profile", "quick")
    assert (run.code, "no selected check is supported" in run.err) == (2, True)


def test_a_refusal_of_what_worked_blocks_and_is_explained(tconform, copy_of_release, tmp_path):
    tree = copy_of_release(tmp_path / "tree", "5.27.1")
    crop = ("cache_utils.py", "DynamicSlidingWindowLayer.crop")
    tree.edit(*crop, "self.get_seq_length() >= self.sliding_window", "True")
    run = tconform("gate", tree.folder, "-k", "operations and mistral-trimmed")
    assert run.code == 1, run.err
    (cause,) = (cause for cause in run.results["causes"] if cause["kind"] == "removed")
    best = cause["explanation"]["suspects"][0]
    assert (best["function"]["name"], best["cures"]) == (crop[1], True)
    (script := tmp_path / "bug.py").write_text(cause["explanation"]["reproducer"])
    sides = [Release(Version("5.27.1")), Folder("tree", tree.folder / "transformers")]
    probe = ScriptTest(script, 20, preloaded=True)
    assert [probe(Subject(prepare(side, Index()))).verdict for side in sides] == ["good", "bad"]


@pytest.mark.slow
def test_sequence_bias_must_stay_readable_from_json(tconform, copy_of_release, tmp_path):
    tree = copy_of_release(tmp_path / "tree", "5.27.1")
    file = tree.folder / "transformers/generation/logits_process.py"
    source = file.read_text().replace("self._convert_list_arguments_into_dict()", "")
    file.write_text(source.replace("_convert_list_arguments_into_dict", "unused"))
    run = tconform("gate", tree.folder, "-k", "decoding and llama-beam", "--no-explain")
    assert (run.code, "SequenceBiasLogitsProcessor" in run.out) == (1, True)


def test_a_baseline_that_died_once_hides_no_crash(tconform, tree, copy_of_release, tmp_path):
    once = f"__import__('pathlib').Path({str(tmp_path / 'once')!r})"
    die = f"(-x2 if {once}.exists() else {once}.touch() or __import__('os').abort())"
    baseline = copy_of_release(tmp_path / "baseline")
    baseline.edit(LLAMA, "rotate_half", "-x2", die)
    tree.edit(LLAMA, "rotate_half", "-x2", "-None")
    selection = ("-k", "forward/ and (llama or qwen2) and eager", "--no-explain")
    assert tconform("gate", tree.folder, "--baseline", baseline.folder, *selection).code == 1


@pytest.mark.parametrize(
    ("code", "selection", "cause"),
    [
        ("-None", "forward/ and llama-eager", "passes no comparison"),
        ("__import__('os').abort()", "forward/ and eager", "cannot be compared"),
    ],
)
def test_failing_alike_on_both_sides_proves_nothing(tconform, tree, code, selection, cause):
    tree.edit(LLAMA, "rotate_half", "-x2", code)
    run = tconform("gate", tree.folder, "--baseline", tree.folder, "-k", selection)
    assert (run.code, cause in run.err) == (2, True)


def test_repro_writes_a_script_for_a_failing_check(tconform, tmp_path):
    assert tconform("repro", "4.43.4", "-k", "window and qwen2", "-o", "bug.py").code == 0
    probe = ScriptTest(tmp_path / "bug.py", 20)
    releases = [prepare(Release(Version(release)), Index()) for release in ("4.46.3", "4.43.4")]
    assert [probe(Subject(release)).verdict for release in releases] == ["good", "bad"]


def test_a_known_failure_that_gets_worse_blocks(tconform, tree, copy_of_release, tmp_path):
    baseline = copy_of_release(tmp_path / "baseline")
    baseline.edit(LLAMA, "LlamaMLP.forward", "return down_proj", "return 1.01 * down_proj")
    tree.edit(LLAMA, "LlamaMLP.forward", "return down_proj", "return 1.5 * down_proj")
    run = tconform("gate", tree.folder, "--baseline", baseline.folder, *FEW)
    assert run.code == 1
    (cause,) = (cause for cause in run.results["causes"] if cause["blocking"])
    best = cause["explanation"]["suspects"][0]
    assert (cause["kind"], best["function"]["name"]) == ("changed", "LlamaMLP.forward")


@pytest.mark.slow
def test_a_new_feature_that_fails_blocks(tconform):
    selection = ("-k", "padding and eager and (llama or qwen2) or window and qwen2", "--no-explain")
    run = tconform("gate", "4.42.4", "--baseline", "4.36.2", *selection, "--profile", "quick")
    assert run.code == 1
    assert {cause["kind"] for cause in run.results["causes"] if cause["blocking"]} == {"added"}


@pytest.mark.slow
def test_a_window_that_was_too_wide_does_not_hide_its_loss(tconform):
    options = (
        "-k",
        "its_window and phi3",
        "--family",
        "phi3",
        "--profile",
        "quick",
        "--no-explain",
    )
    assert tconform("gate", "4.42.0", "--baseline", "4.41.2", *options).code == 1


@pytest.mark.slow
def test_renaming_private_names_removes_nothing(tconform, new_tree):
    new_tree.replace("generation/logits_process.py", "_arguments_into_dict", "_arguments")
    new_tree.replace("masking_utils.py", "find_packed_sequence_indices", "find_documents")
    new_tree.replace("masking_utils.py", "packed_sequence", "document")
    selection = ("-k", "llama-beam or packed and llama", "--no-explain", "--profile", "quick")
    assert tconform("gate", new_tree.folder, *selection).code == 0


def test_an_error_that_merely_speaks_of_a_size_is_no_refusal(tconform, new_tree):
    raises = "if self.cumulative_length >= self.max_cache_len: raise RuntimeError('bad size')"
    new_tree.edit(
        "cache_utils.py",
        "StaticLayer.update",
        "kv_length = key",
        f"{raises}\n        kv_length = key",
    )
    assert (
        tconform("gate", new_tree.folder, "-k", "overflow_raises and llama", "--no-explain").code
        == 1
    )


def test_a_baseline_that_stops_importing_gives_no_pass(tconform, tree, copy_of_release, tmp_path):
    baseline = copy_of_release(tmp_path / "baseline")
    baseline.append("models/opt/modeling_opt.py", "__import__('os').abort()")
    tree.break_rope()
    gate = (
        "gate",
        tree.folder,
        "--baseline",
        baseline.folder,
        "-k",
        "forward/ and eager",
        "--no-explain",
    )
    assert tconform(*gate, "--family", "llama").code == 1  # which stores the baseline's results
    assert tconform(*gate, "--family", "llama,opt").code == 2


def test_a_stored_crash_excuses_nothing_unless_it_happens_again(
    tconform, tree, copy_of_release, tmp_path
):
    baseline, trouble = copy_of_release(tmp_path / "baseline"), tmp_path / "trouble"
    baseline.edit(
        LLAMA,
        "rotate_half",
        "-x2",
        f"(1 / 0 if __import__('os').path.exists({str(trouble)!r}) else -x2)",
    )
    tree.edit(LLAMA, "rotate_half", "-x2", "-None")
    options = (
        "-k",
        "forward/ and eager",
        "--family",
        "llama,opt",
        "--profile",
        "quick",
        "--no-explain",
    )
    trouble.touch()
    assert tconform("matrix", baseline.folder, *options).code == 0
    trouble.unlink()
    assert tconform("gate", tree.folder, "--baseline", baseline.folder, *options).code == 1


def test_a_baseline_that_passes_nothing_excuses_nothing(tconform, tree, copy_of_release, tmp_path):
    baseline = copy_of_release(tmp_path / "baseline")
    baseline.edit(LLAMA, "rotate_half", "-x2", "-None")
    tree.append(LLAMA, "LlamaForCausalLM.generate = None")
    options = (
        "-k",
        "forward/ or greedy",
        "--family",
        "llama",
        "--profile",
        "quick",
        "--no-explain",
    )
    assert tconform("gate", tree.folder, "--baseline", baseline.folder, *options).code != 0


def test_a_declared_feature_that_does_nothing_is_wrong_and_not_removed(tconform, new_tree):
    new_tree.replace(
        "masking_utils.py", "[batch_idx, q_idx] == packed", "[batch_idx, q_idx] >= packed"
    )
    run = tconform(
        "gate", new_tree.folder, "-k", "packed and eager", "--family", "llama", "--no-explain"
    )
    assert {cause["kind"] for cause in run.results["causes"]} == {"regressed"}
