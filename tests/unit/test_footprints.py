"""Which functions an edit changes, and which of them a case depends on."""

from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tconform.support.functions import changed_bodies
from tconform.worker import footprints

SOURCE = """
import functools

def at_import():
    return 1

START, KEPT = at_import(), {}

def by_hand():
    return 2

@functools.cache
def by_functools(key):
    return 3

def both_ways():
    return 4

def probed():
    return 5

def decorated(function):
    def wrapper():
        return function() + 6
    return wrapper

class Layer:
    def forward(self, scale=1):
        "Its docstring."
        return 7 * scale

def kept(function):
    if function not in KEPT:
        KEPT[function] = function()
    return KEPT[function]

wrapped = decorated(int)
"""
CALLS = [
    "START",
    "kept(by_hand)",
    "by_functools('a')",
    "by_functools('b')",
    "both_ways() + kept(both_ways)",
    "memo.get('probe', probed)",
    "wrapped()",
    "Layer().forward()",
]


def results_of(source, cases):
    """Run the cases in what amounts to a new worker."""
    with pytest.MonkeyPatch.context() as patch:
        for name, empty in [("_calls", []), ("_seen", set()), ("_lasting", set())]:
            patch.setattr(footprints, name, empty)
        footprints.install_marker()
        module = {"memo": footprints.Memo()}
        exec(compile(footprints.marked(source.encode(), "m.py"), "m.py", "exec"), module)
        return [footprints.of_case(lambda case=case: eval(case, module)) for case in cases]


def changed_by(old, new):
    assert SOURCE.count(old) == 1
    return changed_bodies(SOURCE.encode(), SOURCE.replace(old, new).encode(), "m.py")


@pytest.mark.parametrize("old", [*(f"return {number}" for number in range(1, 6)), "+ 6", "7 *"])
@given(order=st.permutations(CALLS * 2))
def test_a_case_whose_result_changes_has_the_edit_in_its_footprint(old, order):
    new = old[:-1] + "9" if old[-1].isdigit() else "9 *"
    before, after = (results_of(source, order) for source in (SOURCE, SOURCE.replace(old, new)))
    moved = [mark for (was, mark), (now, _) in zip(before, after, strict=True) if was != now]
    assert moved
    assert all(changed_by(old, new) & set(array("H", footprint)) for footprint in moved)


@pytest.mark.parametrize("old", ["return 5", "+ 6", "7 * scale"])
def test_what_leaves_nothing_behind_is_only_in_its_callers_footprints(old):
    changed = changed_by(old, f"{old} + 1")
    marks = [footprint for _, footprint in results_of(SOURCE, CALLS * 2)]
    assert sum(bool(changed & set(array("H", footprint))) for footprint in marks) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale=1", "scale=2"),
        ("@functools.cache\n", ""),
        ("Its docstring", "Another"),
        ("class Layer:", "class Layer(dict):"),
        ("import functools", "import functools, os"),
        ("def probed", "def other"),
        ("wrapped = ", "def more():\n    pass\nwrapped = "),
        ("return 5", "return ("),
    ],
)
def test_a_change_outside_the_bodies_may_touch_any_case(old, new):
    assert changed_by(old, new) is None


def test_torchscript_may_run_any_function_of_its_file_unseen():
    scripted = f"{SOURCE}\nfast = torch.jit.script(probed)".encode()
    assert changed_bodies(scripted, scripted.replace(b"return 5", b"return 9"), "m.py") is None


def test_a_comment_changes_no_function():
    assert changed_by("return 5", "return 5  # five\n") == set()
