"""What a checkpoint's model does with given tokens."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor

from tconform.results.behaviour import SEEDED, Behaviour, Continuation, Measured
from tconform.results.outcomes import UNBOUNDED
from tconform.running.protocol import Examine
from tconform.testing.recording import folded
from tconform.testing.tolerance import nudged
from tconform.worker.examining import tokenizer
from tconform.worker.examining.arguments import as_source, stated
from tconform.worker.portable.models import loading_options

NEW_TOKENS = 24
LARGEST_BATCH = 8
# By dtype: how many times further than weights moved by one ulp other rounding can move a result.
HEADROOM = {torch.float32: 16, torch.float64: 16}
LEAST_NOISE = 2e-4


def behaviour(request: Examine, device: str) -> Behaviour:
    model, info = _loaded(request)
    model.to(device)
    limit = getattr(model.config, "max_position_embeddings", None) or 10**6
    rows = [
        torch.tensor([row[: max(1, limit - NEW_TOKENS)]], device=device)
        for row in request.rows or []
    ]
    attention = getattr(model.config, "_attn_implementation", "eager")
    found = Behaviour(
        defaults={
            "model": as_source({"dtype": model.dtype, "attn_implementation": attention}),
            "generate": as_source(_without_private_keys(model.generation_config.to_diff_dict())),
        },
        exact={"dtype": [str(model.dtype)], "missing weights": [str(sorted(info["missing_keys"]))]},
    )
    # What missing weights give is random, so nothing else can be compared.
    if info["missing_keys"]:
        return found
    logprobs, layers = _measured(model, rows)
    found.measured["log-probabilities"], found.noise = logprobs, logprobs.noise
    if request.generates:
        _Decoder(model, request).fill_in(found, rows)
    if model.dtype != torch.float32:  # whose noise could hide a real change
        logprobs, layers = _measured(model.float(), rows)
    found.measured["log-probabilities in float32"], found.layers = logprobs, layers
    return found


def _loaded(request: Examine) -> tuple[Any, dict[str, Any]]:
    options = stated(request, "config") | stated(request, "model")
    if "dtype" in options:
        options |= loading_options("default", options.pop("dtype"))
    trust = {"trust_remote_code": request.trusts_remote_code}
    if request.layers:
        options["config"] = transformers.AutoConfig.from_pretrained(request.folder, **trust)
        _keep_first_layers(
            getattr(options["config"], "text_config", options["config"]), request.layers
        )
    loader = transformers.AutoModelForCausalLM.from_pretrained
    model, info = loader(request.folder, output_loading_info=True, **trust, **options)
    return model, info


def _keep_first_layers(config: Any, count: int) -> None:
    depth = config.num_hidden_layers
    for key, value in list(vars(config).items()):
        if isinstance(value, list) and len(value) == depth and "layer" in key:
            setattr(config, key, value[:count])
    config.num_hidden_layers = count


def _without_private_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k[0] != "_" and k != "transformers_version"}


def _numbers(tensor: Tensor) -> list[float]:
    return tensor.double().nan_to_num(UNBOUNDED, UNBOUNDED, -UNBOUNDED).flatten().tolist()


def _measured(model: Any, rows: list[Tensor]) -> tuple[Measured, list[Measured]]:
    """Score each prompt's own and likeliest tokens, and digest the longest one's states."""
    longest = max(rows, key=lambda row: row.shape[1])

    def scored(row: Tensor) -> tuple[Tensor, list[Tensor]]:
        output = model(row, use_cache=False, output_hidden_states=row is longest)
        logprobs = output.logits[0].float().log_softmax(-1)
        own = logprobs[:-1].gather(1, row[0, 1:, None])[:, 0]
        states = [folded(state / state.float().std()) for state in output.hidden_states or ()]
        return torch.cat([own, logprobs.amax(-1)]), states

    plain = list(map(scored, rows))
    with nudged([model], torch.finfo(model.dtype).eps):
        moved = list(map(scored, rows))

    def noise(pairs: Any) -> float:
        gaps = (float((one - other).abs().nan_to_num(0).max()) for one, other in pairs)
        return max(LEAST_NOISE, HEADROOM.get(model.dtype, 2) * max(gaps))

    layers = [
        Measured([_numbers(one)], noise([(one, other)]))
        for (_, states), (_, others) in zip(plain, moved, strict=True)
        for one, other in zip(states, others, strict=True)
    ]
    pairs = [(one, other) for (one, _), (other, _) in zip(plain, moved, strict=True)]
    return Measured([_numbers(one) for one, _ in pairs], noise(pairs)), layers


class _Decoder:
    def __init__(self, model: Any, request: Examine):
        self.model, self.settings = model, stated(request, "generate")
        self.decode: Callable[[list[int]], str] = tokenizer.load(request).decode

    def fill_in(self, found: Behaviour, rows: list[Tensor]) -> None:
        greedy: dict[str, Any] = {"do_sample": False, "num_beams": 1}
        batch = rows[:LARGEST_BATCH]
        sampled, first_scores = self._continued(batch, do_sample=True)
        found.continuations = {
            "greedy text": [self._continued([row], **greedy)[0][0] for row in rows],
            "padded greedy text": self._continued(batch, **greedy)[0],
            SEEDED: sampled,
        }
        # The likeliest tokens' shares show a change in temperature or in where the tail is cut.
        shares = first_scores.float().softmax(-1).topk(5).values
        found.measured["sampling probabilities"] = Measured(
            list(map(_numbers, shares)), max(found.noise, 0.02)
        )
        found.exact["what generate returns"] = [
            self._with_nothing_said(min(rows, key=Tensor.numel))
        ]

    def _with_nothing_said(self, row: Tensor) -> str:
        """Say what type `generate` returns and how far it goes, if no token stops it."""
        torch.manual_seed(0)
        enough = transformers.StoppingCriteriaList(
            [lambda ids, *_, **__: ids.shape[1] > row.shape[1] + NEW_TOKENS]
        )
        stops = self.model.generation_config.eos_token_id
        endless = (
            {"suppress_tokens": torch.tensor(stops).flatten().tolist()} if stops is not None else {}
        )
        output = self.model.generate(
            row,
            attention_mask=torch.ones_like(row),
            stopping_criteria=enough,
            **endless | self.settings,
        )
        count = getattr(output, "sequences", output).shape[1] - row.shape[1]
        return f"a {type(output).__name__} of {count if count <= NEW_TOKENS else 'many'} new tokens"

    def _continued(self, rows: list[Tensor], **mode: Any) -> tuple[list[Continuation], Tensor]:
        width = max(row.shape[1] for row in rows)
        ids, mask = (
            torch.cat([torch.nn.functional.pad(part, (width - part.shape[1], 0)) for part in parts])
            for parts in (rows, list(map(torch.ones_like, rows)))
        )
        wanted = {
            "return_dict_in_generate": True,
            "output_scores": True,
            "max_new_tokens": NEW_TOKENS,
        }
        torch.manual_seed(0)
        output = self.model.generate(
            ids, attention_mask=mask, **self.settings | mode | wanted | {"num_return_sequences": 1}
        )
        best = torch.stack(
            [step.float().log_softmax(-1).topk(2).values for step in output.scores], 1
        )
        stops = torch.tensor(self.model.generation_config.eos_token_id or []).flatten().tolist()
        continuations = []
        for tokens, scores in zip(output.sequences[:, width:].tolist(), best, strict=False):
            count = next((n + 1 for n, token in enumerate(tokens) if token in stops), len(tokens))
            texts = [self.decode(tokens[:n]) for n in range(count + 1)]
            pieces = [text[len(earlier) :] for earlier, text in pairwise(texts)]
            margins = _numbers(scores[:count, 0] - scores[:count, 1])
            continuations.append(
                Continuation(tokens[:count], pieces, _numbers(scores[:count, 0]), margins)
            )
        return continuations, output.scores[0]
