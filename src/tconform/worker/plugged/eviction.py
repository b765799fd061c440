"""What a lossy plug-in declares that it keeps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from tconform.testing.traced import Traced, unwrap

LARGEST_BUDGET = 512


@dataclass(frozen=True)
class Eviction:
    keep: Callable[[int], Iterable[Any]]
    renumbers: bool

    @classmethod
    def declared_by(cls, plugin: Traced) -> Self | None:
        declared = vars(unwrap(plugin))
        positions = declared.get("positions", "original")
        if positions not in {"original", "renumbered"}:
            raise ValueError(
                f'the plug-in\'s `positions` is {positions!r}, not "original" or "renumbered"'
            )
        return cls(declared["keep"], positions == "renumbered") if "keep" in declared else None

    def kept(self, position: int) -> list[int]:
        """List the tokens that the one at this position sees, itself included."""
        return sorted(
            {position, *(int(token) for token in self.keep(position) if 0 <= token < position)}
        )

    @property
    def budget(self) -> int:
        """Count the tokens that fit before the first is evicted."""
        return _budget(self)


@cache
def _budget(policy: Eviction) -> int:
    for position in range(LARGEST_BUDGET + 1):
        if len(policy.kept(position)) <= position:
            return position
    raise ValueError(
        f"the plug-in's keep() evicts nothing in {LARGEST_BUDGET} tokens; use a smaller budget"
    )
