"""The functions of a source file, and how one differs between two builds."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from tconform.support.syntax import parse

Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Source:
    node: Definition
    lines: dict[int, str]  # by line number, without the docstring

    @cached_property
    def code(self) -> str:
        """Return the function without comments, docstring, annotations and layout."""
        return ast.unparse(self.node)


@lru_cache(maxsize=64)
def functions_in(file: Path) -> dict[str, Source]:
    """Map qualified names to sources. Nested functions are part of the one around them."""
    if not file.is_file():
        return {}
    text = file.read_text(encoding="utf-8")
    lines = text.split("\n")
    return {name: _source(node, lines) for name, node in definitions(parse(text))}


def definitions(scope: ast.AST, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, Definition):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from definitions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try):
            yield from definitions(node, prefix)


def changed_lines(one: Source, other: Source | None) -> set[int]:
    """Return the numbers of the lines of `one` that `other` does not have."""
    numbers = list(one.lines)
    texts = ([line.strip() for line in s.lines.values()] if s else [] for s in (one, other))
    blocks = difflib.SequenceMatcher(None, *texts, autojunk=False).get_opcodes()  # type: ignore[call-overload]
    return {n for tag, start, stop, _, _ in blocks if tag != "equal" for n in numbers[start:stop]}


def unified_diff(good: Source | None, bad: Source | None) -> str:
    before, after = (list(source.lines.values()) if source else [] for source in (good, bad))
    return "\n".join(list(difflib.unified_diff(before, after, lineterm="", n=2))[2:])


def _source(node: Definition, lines: list[str]) -> Source:
    first = min(part.lineno for part in [node, *node.decorator_list])
    numbers = set(range(first, (node.end_lineno or first) + 1))
    if ast.get_docstring(node) is not None and len(node.body) > 1:
        docstring = node.body.pop(0)
        numbers -= set(range(docstring.lineno, (docstring.end_lineno or 0) + 1))
    node.returns = None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return Source(node, {number: lines[number - 1] for number in sorted(numbers)})
