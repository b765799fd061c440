"""A case's footprint: the functions of the build on which its result can depend.

These are the ones that it calls, and those that left something behind for it to use. A marker that
is compiled into each function notes its calls. With no markers, nothing here runs twice.
"""

import ast
import builtins
import sys
from array import array
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from tconform.support.functions import numbered, start_of_code

T = TypeVar("T")
MARKER = "__tconform_called__"
_calls: list[int] = []
_seen: set[int] = set()
_lasting: set[int] = set()  # ran at import, or to fill a cache: any later case may depend on them


def install_marker() -> None:
    setattr(builtins, MARKER, _calls.append)


def marked(source: bytes, file: str) -> ast.Module:
    tree = ast.parse(source)
    for number, function in numbered(tree, file):
        start = start_of_code(function)
        marker = ast.Expr(ast.Call(ast.Name(MARKER, ast.Load()), [ast.Constant(number)], []))
        ast.copy_location(marker, function.body[min(start, len(function.body) - 1)])
        function.body.insert(start, ast.fix_missing_locations(marker))
    return tree


def of_case(run: Callable[[], T]) -> tuple[T, bytes]:
    _lasting.update(_calls)  # whatever ran outside any case
    _calls.clear()
    result, called = _watched(run)
    return result, array("H", called | _lasting).tobytes()


class Memo:
    """Keeps values between cases. To use one counts as calling what computed it."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Any, set[int]]] = {}

    def get(self, key: str, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = _watched(compute)
        known: tuple[T, set[int]] = self._known[key]
        _calls.extend(known[1])
        return known[0]


def _watched(run: Callable[[], T]) -> tuple[T, set[int]]:
    """Return the result, and the functions that were called for it.

    If it calls or imports anything new, it is run again. A call that the second run does without
    has left something behind, whatever kind of cache holds that.
    """
    start, modules = len(_calls), len(sys.modules)
    result = run()
    first = _calls[start:]
    called = set(first)
    if called and (called - _seen or len(sys.modules) > modules):
        _seen.update(called)
        del _calls[start:]
        run()
        _lasting.update(Counter(first) - Counter(_calls[start:]))
    del _calls[start:]
    return result, called
