"""Which edits of a file count as having run."""

import pytest

from tconform.worker import reach

BASELINE = """
LIMIT = 3

def run(x, scale=1):
    "Its docstring."
    if x < 0:
        x = -x
        x += 1
    try:
        return x * scale
    except TypeError:
        return None

def unused():
    return 1
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("x * scale", "scale * x", True),
        ("x < 0", "0 > x", True),
        ("scale=1", "scale=2", True),
        ("TypeError", "KeyError", True),
        ("LIMIT = 3", "LIMIT = 4", True),
        ("x = -x", "x = abs(x)", False),
        ("        x += 1\n", "", False),
        ("return None", "return 0", False),
        ("return 1", "return 2", False),
        ("def unused", "def other", False),
        ("def unused():\n    return 1", "", False),
    ],
)
def test_an_edit_counts_only_if_it_runs(old, new, counts):
    source = BASELINE.replace(old, new).replace("Its docstring.", "Another.")
    ran = []
    names = {reach.MARKER: lambda file, _: ran.append(file)}
    exec(compile(reach.marked(source.encode(), BASELINE.encode(), "a.py"), "a.py", "exec"), names)
    names["run"](5)
    assert (bool(ran), names["run"].__doc__) == (counts, "Another.")
