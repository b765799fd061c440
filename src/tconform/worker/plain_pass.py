"""The truth of a model that has no reference: the build's own plain pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tconform.cases.prompts import Prompt
from tconform.reference.decoder import Pass, next_token_loss
from tconform.testing.endings import NearTie, Unsupported
from tconform.testing.record import RECORD
from tconform.testing.tolerance import TIE_ULPS, nudged, relative_error
from tconform.testing.traced import Traced, call, unwrap
from tconform.testing.truth import Truth
from tconform.worker.portable import architectures

# Weights that move by one ulp show less than the rounding of every operation does.
ULP_HEADROOM = 4
# If the logits move this many times further than in proportion, a router or an indexer has flipped.
JUMP = 30


@dataclass(frozen=True)
class PlainPass(Truth):
    """Eager attention, one row at a time, with no padding and no cache, on a model of its own."""

    make: Callable[[], Traced]

    @cached_property
    def module(self) -> Traced:
        return self.make()

    def run(
        self, prompt: Prompt, visible: Tensor | None = None, documents: Tensor | None = None
    ) -> Pass:
        if visible is not None or documents is not None or not prompt.counts_real_tokens:
            raise Unsupported("a plain pass cannot say what other masks or positions give")
        done = Pass(prompt.real)
        inputs = (self.module, prompt.ids, prompt.real.long())
        logits: Any = call(architectures.plain_logits, *inputs, into="plain")
        done.logits = logits
        RECORD.get().tolerance.rehearsals.append(lambda dtype: self._noise(prompt, logits, dtype))
        return done

    def train(
        self, prompt: Prompt, labels: Tensor, items: int | None = None
    ) -> tuple[Any, dict[str, Tensor]]:
        logits = unwrap(self.run(prompt).logits).cpu().double()
        return next_token_loss(logits, labels, items), {}

    def _noise(self, prompt: Prompt, logits: Traced, dtype: torch.dtype) -> float:
        """Measure how far the logits move when each weight moves to a neighbouring number."""
        model, device, ulp = unwrap(self.module), RECORD.get().device, torch.finfo(dtype).eps

        def change(step: float, seed: int = 0) -> float:
            with nudged([model], step, seed):
                moved = architectures.plain_logits(
                    model, prompt.ids.to(device), prompt.real.to(device)
                )
            return relative_error(moved, unwrap(logits))

        noise = change(ulp)
        if dtype == torch.float32:
            step = TIE_ULPS * ulp
            noise = min(noise, change(-ulp)) if noise > 1e-3 else noise  # a tie flips one way only
            if noise > 1e-3:
                raise Unsupported("rounding moves this model's logits too far to judge them")
            changes = [change(sign * step, seed) for seed in (0, 1) for sign in (1, -1)]
            if max(changes) > JUMP * TIE_ULPS * max(noise, ulp):
                raise NearTie("rounding can turn one of this model's choices")
        return ULP_HEADROOM * noise
