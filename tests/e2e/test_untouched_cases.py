"""The gate skips the cases that an edit cannot touch, and so misses no kind of fault."""

import shutil
from dataclasses import replace

import pytest

LLAMA = "models/llama/modeling_llama.py"
ONE_CHECK = ("-k", "logits_equal_the_reference[llama-eager]", "--profile", "quick", "--no-explain")
# The first case, which always runs, has a prompt of even length.
WITH_ROOM_FOR_FAULTS = """
def at_import():
    return 1

def once():
    return 1

def on_odd_lengths():
    return 1

FACTOR, KEPT = at_import(), {"even": 1}

def rotate_half(x, stock=rotate_half):
    if "odd" not in KEPT:
        KEPT["odd"] = once()
    is_odd = x.shape[2] % 2
    return stock(x) * (FACTOR * KEPT["odd"] * on_odd_lengths() if is_odd else KEPT["even"])
"""


@pytest.fixture
def gate_on_an_edit(tconform, tree, tmp_path):
    tree.append(LLAMA, WITH_ROOM_FOR_FAULTS)

    def gate(function, body, *options):
        candidate = replace(tree, folder=shutil.copytree(tree.folder, tmp_path / "edited"))
        candidate.edit(LLAMA, function, "return 1", body)
        sides = (candidate.folder, "--baseline", tree.folder)
        return tconform("gate", *sides, *ONE_CHECK, "--device", "cpu", *options)

    return gate


def test_a_harmless_edit_runs_only_its_cases(gate_on_an_edit):
    run = gate_on_an_edit("on_odd_lengths", "return 1.0")
    before, after = (subject["checks"][0]["cases"] for subject in run.results["subjects"])
    assert (run.code, after) == (0, before)
    assert 0 < (kept := run.results["scope"]["carried_over"]) < len(before) - 1
    assert f"Kept the baseline's result for {kept} cases" in run.out


@pytest.mark.slow
def test_fresh_runs_every_case(gate_on_an_edit):
    run = gate_on_an_edit("on_odd_lengths", "return 1.0", "--fresh")
    assert (run.code, run.results["scope"]["carried_over"]) == (0, 0)


@pytest.mark.parametrize(
    "function",
    ["once", *(pytest.param(f, marks=pytest.mark.slow) for f in ["at_import", "on_odd_lengths"])],
)
def test_a_fault_blocks_whenever_its_code_ran(gate_on_an_edit, function):
    run = gate_on_an_edit(function, "return 2")
    before, after = (subject["checks"][0]["cases"] for subject in run.results["subjects"])
    assert (run.code, run.results["scope"]["carried_over"]) == (1, 0)
    assert before["0"] == after["0"]  # so footprints found it, and not the case that always runs


def test_an_edit_that_spoils_only_untouched_cases_blocks(gate_on_an_edit):
    run = gate_on_an_edit("on_odd_lengths", "KEPT['even'] = 2; return 1")
    assert (run.code, run.results["scope"]["carried_over"]) == (1, 0)
