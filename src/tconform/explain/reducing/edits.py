"""Smaller versions of a script. Any of them may be wrong, and is tried before it is kept."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tconform.support.syntax import parse

Version = tuple[str, Callable[[], str]]  # what is changed, and how to make the script with that
# The arguments of `generate` that choose a way to the result, and promise not to change it.
WAYS = {"assistant_model", "prompt_lookup_num_tokens", "prefill_chunk_size", "past_key_values"}
WAYS |= {"cache_implementation", "use_cache"}
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def without_dead_statements(script: str) -> Iterator[Version]:
    """Drop, all at once, the plain passes and other assignments whose values nothing reads."""
    tree = parse(script)
    read: set[str] = set()
    kept = [tree.body[-1]]
    for statement in tree.body[-2::-1]:
        read |= {node.id for node in ast.walk(kept[-1]) if isinstance(node, ast.Name)}
        match statement:
            case ast.Assign([ast.Name(name)]) if name not in read and not name.startswith("output"):
                continue
        kept.append(statement)
    yield "all", lambda: ast.unparse(ast.Module(kept[::-1], []))


def without_statements(script: str) -> Iterator[Version]:
    tree = parse(script)
    for statement in reversed(tree.body):
        # On the simulated device, the line that names the GPU would seem to be of no use.
        is_needed = isinstance(statement, _DEFINITIONS) or '"cuda"' in _text(statement)
        if isinstance(statement, ast.Try):
            yield (
                f"try {_text(statement)}",
                partial(_with, tree, tree.body, statement, statement.body),
            )
        elif not is_needed and not _is_read_later(statement, tree):
            yield _text(statement), partial(_with, tree, tree.body, statement, [])


def with_fewer_names(script: str) -> Iterator[Version]:
    """Use one model where two were made alike, and write a passing value where it is used."""
    tree, firsts = parse(script), dict[str, str]()
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                first = firsts.setdefault(ast.unparse(value), name)
                is_passing = (
                    name.startswith("value") and len(re.findall(rf"\b{name}\b", script)) == 2
                )
                if first != name or is_passing:
                    other = ast.unparse(value) if is_passing else first
                    yield name, partial(_renamed, tree, statement, name, other)


def _renamed(tree: ast.Module, assignment: ast.stmt, name: str, other: str) -> str:
    return re.sub(rf"\b{name}\b", lambda _: other, _with(tree, tree.body, assignment, []))


def without_options(script: str) -> Iterator[Version]:
    """Drop keywords and entries. Whole numbers stay, since a default size would be a huge one."""
    tree = parse(script)
    for statement in (s for s in tree.body if not isinstance(s, _DEFINITIONS)):
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            loose = [
                k for k in call.keywords if k.arg not in {"rtol", "atol"} and _is_optional(k.value)
            ]
            name = _text(call.func)
            if loose[1:]:
                rest = [keyword for keyword in call.keywords if keyword not in loose]
                yield f"{name} all", partial(_with_all, tree, call.keywords, rest)
            for keyword in loose:
                yield f"{name} {keyword.arg}", partial(_with, tree, call.keywords, keyword, [])


def with_one_branch(script: str) -> Iterator[Version]:
    """Drop the helpers' branches that serve other cases and other releases."""
    tree = parse(script)
    for node in (node for helper in _helpers(tree) for node in ast.walk(helper)):
        if isinstance(node, ast.If | ast.IfExp):
            for side in ("orelse", "body"):
                yield f"{side} {_text(node)}", partial(_replaced, tree, node, getattr(node, side))


def without_unread_results(script: str) -> Iterator[Version]:
    """Drop what a helper returns under a name that the script itself never mentions."""
    tree = parse(script)
    own = " ".join(_text(s) for s in tree.body if not isinstance(s, _DEFINITIONS))
    for helper in _helpers(tree):
        for node in ast.walk(helper.body[-1]) if isinstance(helper.body[-1], ast.Return) else ():
            if isinstance(node, ast.Dict):
                pairs = zip(node.keys, node.values, strict=True)
                read = {key: value for key, value in pairs if key and _text(key) in own}
                if len(read) < len(node.keys):
                    fewer = ast.Dict([*read], [*read.values()])
                    yield _text(node), partial(_replaced, tree, node, fewer)


def within_helpers(script: str) -> Iterator[Version]:
    tree = parse(script)
    for helper in _helpers(tree):
        for statement in reversed(helper.body[:-1]):
            if not _is_read_later(statement, helper):
                yield _text(statement), partial(_with, tree, helper.body, statement, [])


def _helpers(tree: ast.Module) -> list[ast.FunctionDef]:
    """List the longest first, in case the attempts run out."""
    helpers = (statement for statement in tree.body if isinstance(statement, ast.FunctionDef))
    return sorted(helpers, key=lambda helper: -len(_text(helper)))


def _replaced(tree: ast.Module, old: ast.AST, new: ast.AST | list[ast.stmt]) -> str:
    class Replacer(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return new if node is old else self.generic_visit(node)

    return ast.unparse(Replacer().visit(tree))


def states_its_expectation(script: str) -> bool:
    if not (expected := _assigned(parse(script), "expected")):
        return False
    names = {node.id for node in ast.walk(expected.value) if isinstance(node, ast.Name)}
    return names <= {"torch", "float"}


def expecting(script: str, source: str) -> str:
    tree = parse(script)
    expected = _assigned(tree, "expected")
    assert expected
    expected.value = ast.Name(source)
    return ast.unparse(tree)


def against_plain_decoding(script: str) -> str | None:
    """Expect of `generate` what it gives with no cache and no guesses, in place of numbers."""
    tree = parse(script)
    actual, calls = _assigned(tree, "actual"), [s for s in tree.body if ".generate(" in _text(s)]
    if not (actual and calls and states_its_expectation(script)) or "do_sample=True" in script:
        return None
    match parse(_text(calls[-1])).body[0]:
        case ast.Assign([ast.Name(name)], ast.Call() as call) if name in _text(actual.value):
            call.keywords = [keyword for keyword in call.keywords if keyword.arg not in WAYS]
            call.keywords.append(ast.keyword("use_cache", ast.Constant(False)))
            tree.body.insert(tree.body.index(actual), parse(f"plain = {ast.unparse(call)}").body[0])
            plain = re.sub(rf"\b{name}\b", "plain", ast.unparse(actual.value))
            return expecting(ast.unparse(tree), plain)
    return None


def _assigned(tree: ast.Module, name: str) -> ast.Assign | None:
    assignments = (s for s in reversed(tree.body) if isinstance(s, ast.Assign))
    return next((s for s in assignments if _text(s.targets[0]) == name), None)


def _is_optional(value: ast.expr) -> bool:
    is_a_size = isinstance(value, ast.Constant) and type(value.value) is int
    return not is_a_size and "_size" not in _text(value) and "tensor(" not in _text(value)


def _is_read_later(statement: ast.stmt, scope: ast.Module | ast.FunctionDef) -> bool:
    if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
        return False
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name))
    name, end = statement.targets[0].id, statement.end_lineno or 0
    return any(node.id == name and node.lineno > end for node in names)


def _with(tree: ast.Module, parts: list[Any], part: ast.AST, others: list[Any]) -> str:
    place = parts.index(part)
    return _with_all(tree, parts, [*parts[:place], *others, *parts[place + 1 :]])


def _with_all(tree: ast.Module, parts: list[Any], others: list[Any]) -> str:
    parts[:] = others
    return ast.unparse(tree)


def _text(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')
