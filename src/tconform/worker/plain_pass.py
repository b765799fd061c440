"""The truth of a model that has no reference: the build's own plain pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tconform.cases.prompts import Prompt
from tconform.reference.decoder import Pass, next_token_loss
from tconform.testing.endings import Unsupported
from tconform.testing.record import RECORD
from tconform.testing.tolerance import relative_error
from tconform.testing.traced import Traced, call, unwrap
from tconform.testing.truth import Truth
from tconform.worker.portable import architectures

# Weights that move by one ulp show less than the rounding of every operation does.
ULP_HEADROOM = 4
# If weights that move by this many ulps make the logits jump, a router or an indexer is near a tie.
TIE_ULPS, JUMP = 64, 30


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
            with _nudged(model, step, seed):
                moved = architectures.plain_logits(
                    model, prompt.ids.to(device), prompt.real.to(device)
                )
            return relative_error(moved, unwrap(logits))

        noise = change(ulp)
        if dtype == torch.float32:
            step = TIE_ULPS * ulp
            changes = [change(sign * step, seed) for seed in (1, 2) for sign in (1, -1)]
            if noise > 1e-3 or max(changes) > JUMP * TIE_ULPS * max(noise, ulp):
                raise Unsupported(
                    "rounding can change this model's logits, so no answer is the right one"
                )
        return ULP_HEADROOM * noise


@contextmanager
def _nudged(model: Any, step: float, seed: int) -> Iterator[None]:
    generator = torch.Generator().manual_seed(seed)
    originals = [
        (weight, weight.data) for weight, _ in architectures.random_tensors(model).values()
    ]
    try:
        for weight, values in originals:
            signs = 2 * torch.randint(2, values.shape, generator=generator).to(values) - 1
            weight.data = values * (1 + step * signs)
        yield
    finally:
        for weight, values in originals:
            weight.data = values
