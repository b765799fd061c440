"""The user's project: its requirements and its plug-in file."""

import ast
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tconform.support.errors import Unusable
from tconform.support.files import read_text
from tconform.support.settings import pyproject
from tconform.support.syntax import parse


def declared_requirement(folder: Path) -> Requirement | None:
    """Return what the project asks of transformers, in pyproject.toml or requirements.txt."""
    lines = [*pyproject(folder).get("project", {}).get("dependencies", [])]
    if (listed := folder / "requirements.txt").is_file():
        lines += read_text(listed).splitlines()
    return next((r for r in _requirements(lines) if r.name.lower() == "transformers"), None)


def read_plugin(file: Path) -> list[str]:
    """Refuse a plug-in that cannot work anywhere, and return the families that it names.

    It is only read here. Workers import it.
    """
    if not file.is_file():
        raise Unusable(f"there is no plug-in file {file}")
    try:
        tree = parse(file.read_bytes())
    except (SyntaxError, ValueError) as problem:
        line = getattr(problem, "lineno", None)
        where = f"{f', line {line}' if line else ''}: {problem.args[0]}"
        raise Unusable(f"the plug-in {file} has a syntax error{where}") from None
    if not {"load", "*"} & set(_top_level_names(tree)):
        raise Unusable(f"the plug-in {file} defines no load(path, **options)")
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("families")], ast.List(names) | ast.Tuple(names)):
                if all(isinstance(name, ast.Constant) for name in names):
                    return [str(ast.literal_eval(name)) for name in names]
    return []


def _top_level_names(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        else:
            yield from _top_level_names(child)


def _requirements(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line.partition(" #")[0].strip(" \\"))
        except InvalidRequirement:
            continue  # a comment, a blank line or an option for pip
