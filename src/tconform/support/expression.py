"""pytest's -k expressions, over check ids and over sets of words."""

from collections.abc import Callable, Container
from typing import Any

from _pytest.mark import expression

from tconform.support.errors import Unusable


class Expression:
    def __init__(self, text: str):
        try:
            self._compiled = expression.Expression.compile(text)
        except (SyntaxError, RecursionError) as problem:
            where = getattr(problem, "msg", problem)
            raise Unusable(f"cannot read the expression {text!r}: {where}") from None

    def evaluate(self, holds: Callable[[str], bool]) -> bool:
        def matcher(name: str, /, **_: Any) -> bool:
            return holds(name)

        return self._compiled.evaluate(matcher)

    def within(self, text: str) -> bool:
        """Evaluate with each name standing for whether it occurs in the text, in any case."""
        return self.evaluate(lambda name: name.lower() in text.lower())

    def among(self, words: Container[str]) -> bool:
        """Evaluate with each name standing for whether it is one of the words."""
        return self.evaluate(words.__contains__)
