"""A model's truth: what a case compares the build with. Each answer also informs the tolerance."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.models.description import Description
from tconform.reference.beam import beam_search
from tconform.reference.decoder import Decoder, Pass, next_token_loss
from tconform.reference.decoding import Decoded, decode
from tconform.reference.scoring import Prefix, Referee
from tconform.testing.endings import Unsupported
from tconform.testing.record import RECORD
from tconform.testing.tolerance import FLOORS, relative_error
from tconform.testing.traced import unwrap

_decoder = lru_cache(maxsize=4)(Decoder)


class Truth(ABC):
    @abstractmethod
    def run(
        self, prompt: Prompt, visible: Tensor | None = None, documents: Tensor | None = None
    ) -> Pass:
        """Say what one pass over the whole prompt gives."""

    @abstractmethod
    def train(
        self, prompt: Prompt, labels: Tensor, items: int | None = None
    ) -> tuple[Any, dict[str, Tensor]]:
        """Return the training loss, and the gradient of each weight for which that is known."""

    def next_token_table(self, vocab: int, temperature: float | None = None) -> list[list[float]]:
        """Return the probability of each token after each single token."""
        logits = self.run(Prompt(tokens=tuple((token,) for token in range(vocab)))).logits[:, 0]
        return (logits / (temperature or 1)).softmax(-1).tolist()

    def generate(self, case: Generation, sampled: Sequence[Sequence[int]] = ()) -> Decoded:
        """Decode as the case asks, up to the first choice that rounding could turn.

        Any use of random numbers may be right, so sampling follows the new tokens in `sampled`.
        """
        record, prompt = RECORD.get(), case.prompt.with_positions()
        passes: dict[Prompt, Pass] = {}

        def passed(longer: Prompt) -> Pass:
            if longer not in passes:
                done = passes[longer] = self.run(longer)
                done.logits = unwrap(done.logits).cpu().double()
            return passes[longer]

        def extend(rows: Sequence[int], new: Sequence[Sequence[int]]) -> Pass:
            return passed(prompt.rows(rows).extended(new))

        prefixes = [
            Prefix(tokens, mask.index(1), row) if case.gives_ids else Prefix((), 0, row)
            for row, (tokens, mask) in enumerate(zip(prompt.tokens, prompt.full_mask, strict=True))
        ]
        referee = Referee(record.tolerance.tie_margin(passed(prompt).logits))
        if case.rules.num_beams > 1:
            return beam_search(extend, prefixes, case.rules, referee)

        return decode(extend, prefixes, case.rules, referee, sampled)


@dataclass(frozen=True)
class Reference(Truth):
    """The float64 model that was written from the papers."""

    description: Description

    def run(
        self, prompt: Prompt, visible: Tensor | None = None, documents: Tensor | None = None
    ) -> Pass:
        def in_dtype(dtype: torch.dtype) -> Pass:
            decoder = _decoder(self.description, dtype)
            return decoder(prompt.ids, prompt.real, prompt.position_ids, visible, documents)

        def noise(dtype: torch.dtype) -> float:
            return relative_error(in_dtype(dtype).logits[exact.real], logits[exact.real])

        exact = in_dtype(torch.float64)
        logits = exact.logits
        _note(exact)
        RECORD.get().tolerance.rehearsals.append(noise)
        return exact

    def weights(self) -> dict[str, Tensor]:
        """Return every weight that the model has, by name."""
        decoder = _decoder(self.description, torch.float64)
        if not decoder.weights:  # it makes each one as it first needs it
            decoder(torch.zeros(1, 1, dtype=torch.long))
        return {name: weight.float() for name, weight in decoder.weights.items()}  # as drawn

    def train(
        self, prompt: Prompt, labels: Tensor, items: int | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        record, step = RECORD.get(), partial(self._step, prompt, labels, items)
        loss, gradients, exact = step(torch.float64)
        _note(exact)
        # Rounding could put an input on the other side of a ReLU's kink, where gradients jump.
        is_smooth = exact.kink_margin > 64 * torch.finfo(record.tolerance.dtype).eps
        gradients = gradients if is_smooth else {}

        def noise(dtype: torch.dtype) -> float:
            rounded_loss, rounded, _ = step(dtype)
            pairs = [(rounded_loss, loss), *((rounded[n], exact) for n, exact in gradients.items())]
            return max(relative_error(*pair) for pair in pairs)

        record.tolerance.rehearsals.append(noise)
        return loss, gradients

    def _step(
        self, prompt: Prompt, labels: Tensor, items: int | None, dtype: torch.dtype
    ) -> tuple[Tensor, dict[str, Tensor], Pass]:
        decoder = Decoder(self.description, dtype, training=True)
        with torch.enable_grad():
            done = decoder(prompt.ids, prompt.real, prompt.position_ids)
            loss = next_token_loss(done.logits.to(decoder.wide), labels, items)
        gradients = torch.autograd.grad(loss, list(decoder.weights.values()))
        return loss, dict(zip(decoder.weights, gradients, strict=True)), done


def _note(exact: Pass) -> None:
    record = RECORD.get()
    record.reference_passes.append(exact)
    if exact.routing_margin < 3 * FLOORS[record.tolerance.dtype]:
        raise Unsupported(
            "rounding could send a token to another expert, so no answer is the right one"
        )
