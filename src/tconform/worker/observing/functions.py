"""Which of the subject's functions a case runs, and what it does with others in their place."""

import ast
import gc
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from tconform.results.schema import Function

LiveFunctions = dict[Function, list[FunctionType]]
_REPLACED = ("__code__", "__defaults__", "__kwdefaults__")


@contextmanager
def traced(package: Path) -> Iterator[dict[Function, set[int]]]:
    """Collect the lines that run. Those of a nested function count for the one around it."""
    lines: dict[Function, set[int]] = defaultdict(set)
    prefix = f"{package}/"

    def on_call(frame: FrameType, _event: str, _arg: Any) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(prefix):
            return None
        seen = lines[_outermost(code, prefix)]

        def on_line(frame: FrameType, _event: str, _arg: Any) -> Any:
            seen.add(frame.f_lineno or 0)
            return on_line

        return on_line

    sys.settrace(on_call)
    try:
        yield lines
    finally:
        sys.settrace(None)


def live_functions(package: Path) -> LiveFunctions:
    """Find the package's functions. Objects that the collector has frozen are not searched."""
    found, prefix = defaultdict(list), f"{package}/"
    for live in gc.get_objects():
        if type(live) is FunctionType and live.__code__.co_filename.startswith(prefix):
            found[_outermost(live.__code__, prefix)].append(live)
    return found


@contextmanager
def transplanted(
    functions: LiveFunctions, transplants: list[tuple[Function, str]]
) -> Iterator[None]:
    """Give live functions another build's code, beneath whatever decorates them."""
    undo = []
    for function, source in transplants:
        for live in functions.get(function, []):
            undo += [(live, name, getattr(live, name)) for name in _REPLACED]
            _graft(live, function.name, source)
    try:
        yield
    finally:
        for live, name, value in undo:
            setattr(live, name, value)


def _outermost(code: CodeType, prefix: str) -> Function:
    return Function(
        code.co_filename.removeprefix(prefix), code.co_qualname.partition(".<locals>")[0]
    )


def _graft(live: FunctionType, name: str, source: str) -> None:
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef)
    tree: ast.stmt = definition
    for owner in reversed(name.split(".")[:-1]):  # so that super() and private names resolve
        shell = ast.parse(f"class {owner}: pass").body[0]
        assert isinstance(shell, ast.ClassDef)
        shell.body, tree = [tree], shell
    module = compile(ast.Module([tree], []), live.__code__.co_filename, "exec")
    old = live.__code__
    for code in _nested(module):
        if (code.co_qualname, code.co_freevars) == (old.co_qualname, old.co_freevars):
            live.__code__ = code
            if code.co_qualname == name:
                _take_defaults(live, definition.args)
            return


def _take_defaults(live: FunctionType, arguments: ast.arguments) -> None:
    """Take over the defaults that are constants. Others may name what this build lacks."""
    values = [node.value for node in arguments.defaults if isinstance(node, ast.Constant)]
    if len(values) == len(arguments.defaults):
        live.__defaults__ = tuple(values)
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    constants = {arg.arg: node.value for arg, node in named if isinstance(node, ast.Constant)}
    live.__kwdefaults__ = (live.__kwdefaults__ or {}) | constants


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
