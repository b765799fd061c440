"""What a checkpoint's model generates from given tokens."""

from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor

from tconform.results.behaviour import SEEDED, Behaviour, Continuation, Measured
from tconform.results.outcomes import UNBOUNDED
from tconform.running.protocol import Examine
from tconform.worker.examining import tokenizer
from tconform.worker.examining.arguments import stated

NEW_TOKENS = 24
LARGEST_BATCH = 8
GREEDY: dict[str, Any] = {"do_sample": False, "num_beams": 1}
SAMPLED: dict[str, Any] = {"do_sample": True, "num_beams": 1}


def numbers(tensor: Tensor) -> list[float]:
    return tensor.double().nan_to_num(UNBOUNDED, UNBOUNDED, -UNBOUNDED).flatten().tolist()


class Decoder:
    """Decodes with the checkpoint's own settings, and notes the results in `found`."""

    def __init__(self, model: Any, request: Examine, found: Behaviour, rows: list[Tensor]):
        self.model, self.found, self.rows, self.batch = model, found, rows, rows[:LARGEST_BATCH]
        self.tokenizer, self.settings = tokenizer.load(request), stated(request, "generate")
        own = model.generation_config
        self.stops = (
            [] if own.eos_token_id is None else torch.tensor(own.eos_token_id).flatten().tolist()
        )
        if getattr(own, "stop_strings", None):
            self.settings["tokenizer"] = self.tokenizer

    def note_texts(self, noise: float) -> None:
        texts = self.found.continuations
        texts["greedy text"] = [self._continued([row], GREEDY, noise)[0] for row in self.rows]
        self.note_batch("padded greedy text", noise)
        texts[SEEDED] = self._continued(self.batch, SAMPLED, noise)
        self.found.exact["what generate returns"] = [self._with_nothing_said()]

    def note_batch(self, topic: str, noise: float) -> None:
        self.found.continuations[topic] = self._continued(self.batch, GREEDY, noise)

    def note_probabilities(self, noise: float) -> None:
        # The likeliest tokens' shares show a change in temperature or in where the tail is cut.
        scores = self._generated(self.batch, SAMPLED | {"max_new_tokens": 1}).scores[0]
        shares = list(map(numbers, scores.float().softmax(-1).topk(5).values))
        self.found.measured["sampling probabilities"] = Measured(shares, max(noise, 0.02))
        if (self.model.generation_config.num_beams or 1) > 1:
            best = self._generated(self.batch, {"do_sample": False}).sequences_scores
            self.found.measured["scores of beam search"] = Measured([*map(numbers, best)], noise)

    def _with_nothing_said(self) -> str:
        """Say what type `generate` returns and how far it goes, if no token stops it."""
        row = min(self.rows, key=Tensor.numel)
        limit = row.shape[1] + NEW_TOKENS + 1
        enough = transformers.StoppingCriteriaList([lambda ids, *_, **__: ids.shape[1] >= limit])
        options = {
            "stopping_criteria": enough,
            "do_sample": False,
            "suppress_tokens": self.stops or None,
        }
        output = self.model.generate(
            row, attention_mask=torch.ones_like(row), **self.settings | options
        )
        count = getattr(output, "sequences", output).shape[1] - row.shape[1]
        return f"a {type(output).__name__} of {count if count <= NEW_TOKENS else 'many'} new tokens"

    def _generated(self, rows: list[Tensor], mode: dict[str, Any]) -> Any:
        width = max(row.shape[1] for row in rows)
        ids, mask = (
            torch.cat([torch.nn.functional.pad(part, (width - part.shape[1], 0)) for part in parts])
            for parts in (rows, list(map(torch.ones_like, rows)))
        )
        wanted = {"return_dict_in_generate": True, "output_scores": True, "num_return_sequences": 1}
        torch.manual_seed(0)
        settings = self.settings | wanted | {"max_new_tokens": NEW_TOKENS} | mode
        return self.model.generate(ids, attention_mask=mask, **settings)

    def _continued(
        self, rows: list[Tensor], mode: dict[str, Any], noise: float
    ) -> list[Continuation]:
        output, continuations = self._generated(rows, mode), []
        steps = [step.float().log_softmax(-1).topk(2).values for step in output.scores]
        new_tokens = output.sequences[:, -len(steps) :].tolist()
        for tokens, scores in zip(new_tokens, torch.stack(steps, 1), strict=True):
            count = next((n + 1 for n, t in enumerate(tokens) if t in self.stops), len(tokens))
            texts = [self.tokenizer.decode(tokens[:n]) for n in range(count + 1)]
            pieces = [text[len(earlier) :] for earlier, text in pairwise(texts)]
            best, margins = scores[:count, 0], scores[:count, 0] - scores[:count, 1]
            continuations.append(
                Continuation(tokens[:count], pieces, numbers(best), numbers(margins), noise)
            )
        return continuations
