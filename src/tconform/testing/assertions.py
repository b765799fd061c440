"""Make each `assert` in a suite a comparison, with an outcome and a reproducer like any other."""

import ast
import builtins
import operator
from collections.abc import Callable
from typing import Any

from tconform.testing.compare import note
from tconform.testing.record import RECORD
from tconform.testing.traced import Traced, call, expression

HELPERS = "__tconform_assertions__"  # the name under which a suite's module has this one
# Python lets no class decide these for itself.
_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "Is": ("{} is {}", operator.is_),
    "IsNot": ("{} is not {}", operator.is_not),
    "In": ("{} in {}", lambda item, items: item in items),
    "NotIn": ("{} not in {}", lambda item, items: item not in items),
}
_INSPECTIONS = {"isinstance", "type", "hasattr", "callable", "id"}


class Rewriter(ast.NodeTransformer):
    """Also lets `is`, `in` and `isinstance` see the subject's values, and not their wrappers."""

    _within_assert = False

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        text = ast.Constant(ast.unparse(node.test))
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        message = ast.Lambda(no_arguments, node.msg or ast.Constant(""))
        self._within_assert = True
        test = self.visit(node.test)
        self._within_assert = False
        concluded = _helper("conclude", _helper("begin"), test, text, message)
        return ast.copy_location(ast.Expr(concluded), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or (kind := type(node.ops[0]).__name__) not in _RELATIONS:
            return node
        related = _helper("relate", ast.Constant(kind), node.left, node.comparators[0])
        return ast.copy_location(related, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) and node.args else ""
        if name in _INSPECTIONS or (self._within_assert and hasattr(builtins, name)):
            node.func, node.args = _helper("apply").func, [node.func, *node.args]
        return node


def _helper(name: str, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(HELPERS, ast.Load()), name, ast.Load())
    return ast.Call(function, list(arguments), [])


def relate(kind: str, left: Any, right: Any) -> Any:
    template, holds = _RELATIONS[kind]
    is_traced = isinstance(left, Traced) or isinstance(right, Traced)
    return expression(template, holds, left, right) if is_traced else holds(left, right)


def apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Give a built-in function, such as `isinstance`, the subject's own values."""
    if any(isinstance(argument, Traced) for argument in args):
        return call(function, *args, **kwargs)
    return function(*args, **kwargs)


def begin() -> None:
    if record := RECORD.get(None):
        record.conditions = []


def conclude(_begun: None, value: object, text: str, message: Callable[[], object]) -> None:
    if not (record := RECORD.get(None)):  # in a strategy, or while the suite is imported
        if not value:
            raise AssertionError(message() or text)
        return
    holds = bool(value)
    conditions, record.conditions = record.conditions, None
    source, was = conditions[-1] if conditions else (repr(holds), holds)  # the last one decides
    complaint = "" if holds else f"does not hold: {message()}".removesuffix(": ")
    line = f"assert {'not ' * (was != holds)}{source}"
    note(record.unused_name(f"assert {text}"), holds, complaint, line)
