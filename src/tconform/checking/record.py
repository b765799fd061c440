"""The running case's notebook: its outcomes, and what is needed to judge and explain them."""

from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from tconform.checking.script import Script
from tconform.checking.tolerance import Tolerance
from tconform.outcomes import Outcome
from tconform.protocol import Contrast
from tconform.reference.decoder import Pass


@dataclass
class Record:
    device: str
    dtype: torch.dtype
    tolerance: Tolerance
    script: Script | None = None  # kept only when a reproducer is wanted
    contrasts: dict[str, Contrast] = field(default_factory=dict)  # likewise
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    returned: list[object] = field(default_factory=list)  # lives on, as a script's variables do
    reference_passes: list[Pass] = field(default_factory=list)

    def add(self, outcome: Outcome) -> None:
        if outcome.comparison in self.outcomes:
            raise ValueError(f"two comparisons are named {outcome.comparison!r}")
        self.outcomes[outcome.comparison] = outcome


RECORD: ContextVar[Record] = ContextVar("record")
