"""Number the functions of a module, and tell which of them an edit has changed."""

import ast
import zlib
from collections import defaultdict
from collections.abc import Iterator

from tconform.support.syntax import parse

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def numbered(node: ast.AST, name: str) -> Iterator[tuple[int, Definition]]:
    """Yield each function, inner ones first, with a number of 16 bits that its name decides.

    `name` is the module's file. If two functions share a number, a few more cases are run.
    """
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            continue
        own = f"{name} {child.name}" if isinstance(child, Definition | ast.ClassDef) else name
        yield from numbered(child, own)
        if isinstance(child, Definition):
            yield zlib.crc32(ascii(own).encode()) & 0xFFFF, child


def start_of_code(function: Definition) -> int:
    return int(ast.get_docstring(function, clean=False) is not None)


def changed_bodies(before: bytes, after: bytes, file: str) -> set[int] | None:
    """Return the numbers of the changed functions, or None if anything else has changed too."""
    if b"jit.script" in before:  # which runs a function from its source, unseen by Python
        return None
    try:
        (old_outline, old), (new_outline, new) = (_taken_apart(s, file) for s in (before, after))
    except (SyntaxError, ValueError):
        return None
    changed = {number for number in old.keys() | new.keys() if old[number] != new[number]}
    return changed if old_outline == new_outline else None


def _taken_apart(source: bytes, file: str) -> tuple[str, dict[int, list[str]]]:
    """Return the module less its functions' bodies, and those. A decorator may read a docstring."""
    tree, bodies = parse(source), defaultdict(list)
    for number, function in numbered(tree, file):
        start = start_of_code(function)
        bodies[number].append(ast.dump(ast.Module(function.body[start:], [])))
        del function.body[start:]
    return ast.dump(tree), bodies
