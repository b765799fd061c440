"""What a checkpoint's model does with given tokens."""

from typing import Any

import torch
import transformers
from torch import Tensor

from tconform.results.behaviour import Behaviour, Measured
from tconform.running.protocol import Examine
from tconform.testing.recording import folded
from tconform.testing.tolerance import nudged
from tconform.worker.examining.arguments import as_source, stated
from tconform.worker.examining.decoder import NEW_TOKENS, Decoder, numbers
from tconform.worker.portable.models import loading_options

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
    decoder = Decoder(model, request, found, rows) if request.generates else None
    found.measured["log-probabilities"], found.layers = _measured(model, rows)
    noise = found.measured["log-probabilities"].noise
    if decoder:
        decoder.note_texts(noise)
    # The noise of half precision could hide a real change, so the rest is done in float32.
    if model.dtype != torch.float32 and not getattr(model, "is_quantized", False):
        found.measured["log-probabilities in float32"], found.layers = _measured(
            model.float(), rows
        )
        noise = found.measured["log-probabilities in float32"].noise
        if decoder:
            decoder.note_batch("padded greedy text in float32", noise)
    if decoder:
        decoder.note_probabilities(noise)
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
        Measured([numbers(one)], noise([(one, other)]))
        for (_, states), (_, others) in zip(plain, moved, strict=True)
        for one, other in zip(states, others, strict=True)
    ]
    pairs = [(one, other) for (one, _), (other, _) in zip(plain, moved, strict=True)]
    return Measured([numbers(one) for one, _ in pairs], noise(pairs)), layers
