"""Note the places at which code runs that the baseline does not have.

Tracing would slow every line. Instead, a marker is compiled in before each changed statement.
"""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

MARKER = "__tconform_reached__"
Place = tuple[str, int]  # a file and a line
REACHED: set[Place] = set()
IMPORTED: set[Place] = set()  # of the files in which only code outside functions changed
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CLAUSES = (ast.ExceptHandler, ast.match_case)


def install_marker() -> None:
    import torch

    def marker(file: str, line: int) -> None:
        (REACHED if line else IMPORTED).add((file, line))

    # So marked, it neither breaks a compiled graph nor ends up in one.
    setattr(builtins, MARKER, torch.compiler.assume_constant_result(marker))


@contextmanager
def not_counted() -> Iterator[None]:
    before = set(REACHED)
    try:
        yield
    finally:
        REACHED.intersection_update(before)


def marked(source: bytes, baseline: bytes, file: str) -> ast.Module:
    """Return the source with its markers. If no function changed, importing it is what counts."""
    tree = ast.parse(source)
    try:
        old = ast.parse(baseline).body
    except (SyntaxError, ValueError):
        old = []
    places = list(_changes(tree.body, old, in_function=False)) or [(tree.body, len(tree.body))]
    for block, index in sorted(places, key=lambda place: -place[1]):
        near = block[min(index, len(block) - 1)] if block else None
        line = getattr(near, "lineno", 0) * (block is not tree.body)
        arguments: list[ast.expr] = [ast.Constant(file), ast.Constant(line)]
        marker = ast.Expr(ast.Call(ast.Name(MARKER, ast.Load()), arguments, []))
        if near:
            ast.copy_location(marker, near)
        block.insert(index, marker)
    return ast.fix_missing_locations(tree)


def _changes(
    new: list[ast.stmt], old: list[ast.stmt], *, in_function: bool
) -> Iterator[tuple[list[ast.stmt], int]]:
    """Yield each place within a function at which statements were added, replaced or deleted."""
    start, old = _first_statement(new), old[_first_statement(old) :]
    matcher = SequenceMatcher(None, [*map(_key, old)], [*map(_key, new[start:])], autojunk=False)
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        statements = new[start + new_from : start + new_to]
        if tag == "equal":
            for one, other in zip(statements, old[old_from:old_to], strict=True):
                yield from _within(one, other, in_function=in_function)
        elif in_function:
            yield new, start + new_from
        else:
            if any(isinstance(gone, _SCOPES) for gone in old[old_from:old_to]):
                yield [], 0  # a function that is gone is a change that cannot run
            for statement in statements:
                yield from _within(statement, None, in_function=False)


def _within(
    new: ast.stmt, old: ast.stmt | None, *, in_function: bool
) -> Iterator[tuple[list[ast.stmt], int]]:
    if isinstance(new, ast.FunctionDef | ast.AsyncFunctionDef):
        in_function = True
        if old and _heading(new) != _heading(old):  # such as another default or decorator
            old = None
    old_blocks = _blocks(old) if old else []
    for number, block in enumerate(_blocks(new)):
        yield from _changes(block, old_blocks[number] if old else [], in_function=in_function)


def _first_statement(block: list[ast.stmt]) -> int:
    """Count a docstring, which does not run and must stay first."""
    return int(
        any(isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant) for s in block[:1])
    )


def _key(statement: ast.stmt) -> str:
    """Return what must be the same for two statements to be versions of one."""
    if isinstance(statement, _SCOPES):
        return f"{type(statement).__name__} {statement.name}"
    return _heading(statement) if _blocks(statement) else ast.dump(statement)


def _heading(node: ast.AST) -> str:
    parts = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.stmt))
    dumped = (_heading(part) if isinstance(part, _CLAUSES) else ast.dump(part) for part in parts)
    return f"{type(node).__name__}({', '.join(dumped)})"


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [part for part in ast.iter_child_nodes(statement) if isinstance(part, _CLAUSES)]
    own = (getattr(statement, name, None) for name in ("body", "orelse", "finalbody"))
    return [block for block in own if block is not None] + [clause.body for clause in clauses]
