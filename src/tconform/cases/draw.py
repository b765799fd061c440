"""The few kinds of choice that all strategies are made of. Each shrinks toward the plain option."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.control import current_build_context

from tconform.cases.variations import varied
from tconform.models.blueprint import Blueprint

T = TypeVar("T")

# The fixed parameters of the check that is being drawn for, and under "config" what is given for
# its models: the user's own file, or an architecture's blueprint.
PARAMETERS: ContextVar[dict[str, Any]] = ContextVar("parameters")
# The seed with the check's id, and the number of the case, unless it is being replayed or shrunk.
TURN: ContextVar[tuple[str, int] | None] = ContextVar("turn", default=None)


class DoesNotApply(Exception):
    """The check's parameters make no sense for this family, or for the user's own model."""


class Draw:
    def __init__(self, draw: st.DrawFn):
        self._draw = draw
        self.fixed = PARAMETERS.get()
        self._turns = 0

    def between(self, low: int, high: int) -> int:
        return self._draw(st.integers(low, high))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def in_turn(self, options: Sequence[T]) -> T:
        """Pick so that a check's cases take each option once, before they take any again."""
        self._turns, count, forced = self._turns + 1, len(options), None
        if turn := TURN.get():
            round_number, place = divmod(turn[1], count)
            order = random.Random(f"{turn[0]} {self._turns} {round_number}")
            forced = order.sample(range(count), count)[place]
        return options[current_build_context().data.draw_integer(0, count - 1, forced=forced)]

    def some(self, menu: Mapping[str, Sequence[Any]], rarity: int) -> dict[str, Any]:
        """Give each name one of its values one time in `rarity`, whatever the others have."""
        return {name: self.pick(values) for name, values in menu.items() if self.one_in(rarity)}

    def one_in(self, count: int) -> bool:
        return self.between(1, count) == count

    def sometimes(self, count: int, *options: T) -> T | None:
        """Pick an option one time in `count`."""
        return self.pick(options) if self.one_in(count) else None

    def parameter(self, name: str, options: Sequence[Any]) -> Any:
        """Return the check's own value if it fixes one, else pick."""
        return self.fixed[name] if name in self.fixed else self.pick(options)

    def near(self, boundary: int | None, low: int, high: int) -> int:
        """Draw from a range, half the time within one of the boundary."""
        if boundary is not None and self.one_in(2):
            return min(max(boundary + self.between(-1, 1), low), high)
        return self.between(low, high)

    def noise(self) -> random.Random:
        """Return a source for bulk data, such as tokens, whose single values are of no interest."""
        return random.Random(self.between(0, 999))


def strategy(build: Callable[[Draw], T]) -> Callable[[], st.SearchStrategy[T]]:
    """Make a strategy of a function that draws a case. Its model is given variations."""

    @st.composite
    def composite(draw: st.DrawFn) -> T:
        return varied(d := Draw(draw), build(d))

    return composite


def or_for_others(
    other: Callable[[Draw], T],
) -> Callable[[Callable[[Draw], T]], Callable[[Draw], T]]:
    """Draw with `other` for an architecture that has no reference."""

    def either(build: Callable[[Draw], T]) -> Callable[[Draw], T]:
        return lambda d: (other if isinstance(d.fixed.get("config"), Blueprint) else build)(d)

    return either
