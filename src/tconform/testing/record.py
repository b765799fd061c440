"""A running case's outcomes, and what is needed to judge and explain them."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, count

import torch

from tconform.reference.decoder import Pass
from tconform.results.outcomes import Outcome
from tconform.results.schema import Contrast
from tconform.testing.script import Script
from tconform.testing.tolerance import Tolerance


@dataclass
class Record:
    device: str
    dtype: torch.dtype
    tolerance: Tolerance
    is_candidate: bool = False  # so no later build will be held to its noise
    is_own_truth: bool = False  # so that a reproducer can show the build contradicting itself
    script: Script | None = None  # kept only when a reproducer is wanted
    contrasts: dict[str, Contrast] = field(default_factory=dict)  # likewise
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    returned: list[object] = field(default_factory=list)  # lives on, as a script's variables do
    reference_passes: list[Pass] = field(default_factory=list)
    # Within an `assert`: the source and the truth of each traced condition so far.
    conditions: list[tuple[str, bool]] | None = None

    def unused_name(self, stem: str) -> str:
        names = chain([stem], (f"{stem} ({number})" for number in count(2)))
        return next(name for name in names if name not in self.outcomes)

    def add(self, outcome: Outcome) -> None:
        if outcome.comparison in self.outcomes:
            raise ValueError(f"two comparisons are named {outcome.comparison!r}; rename one")
        self.outcomes[outcome.comparison] = outcome


RECORD: ContextVar[Record] = ContextVar("record")
