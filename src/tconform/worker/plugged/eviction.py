"""What a lossy plug-in declares that it keeps, or reports that it has kept."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from tconform.testing.traced import Traced, unwrap
from tconform.worker.model import LiveModel

LARGEST_BUDGET = 512
Report = Callable[[LiveModel, Traced, int], list[Tensor]]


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


def reported(plugin: Traced, model: LiveModel, cache: Traced, seen: int) -> list[Tensor]:
    """Ask which tokens each layer has kept, as a mask of [row, query head, token]."""
    masks, drawn = list(unwrap(plugin.kept(model.module, cache, into="kept"))), model.drawn

    def fits(mask: Any) -> bool:
        is_a_mask = isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.dim() == 3
        return is_a_mask and drawn.heads % mask.shape[1] == 0 and mask.shape[2] <= seen

    if len(masks) != drawn.layers or not all(map(fits, masks)):
        raise ValueError(
            "the plug-in's kept() must return booleans [rows, heads, tokens] for each layer"
        )
    return [mask.cpu().repeat_interleave(drawn.heads // mask.shape[1], 1) for mask in masks]
