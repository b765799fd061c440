"""Call `generate`."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tconform.worker.portable.models import cache_keyword


def generate(model: Any, seed: int | None = None, cache: Any = None, **options: Any) -> Any:
    if seed is not None:
        torch.manual_seed(seed)
    if cache is not None:
        options[cache_keyword(model)] = cache
    return model.generate(**options)


def generation_config(**settings: Any) -> Any:
    return transformers.GenerationConfig(**settings)


def configure(model: Any, **settings: Any) -> None:
    for name, value in settings.items():
        setattr(model.generation_config, name, value)


def configure_from_a_file(model: Any, **settings: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        text = json.dumps(settings | {"transformers_version": transformers.__version__})
        Path(folder, "generation_config.json").write_text(text)
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)


def forbidding(tokens: Any, vocab: int) -> Any:
    """A `prefix_allowed_tokens_fn` that forbids one token in each row."""
    return lambda row, _: [token for token in range(vocab) if token != tokens[row]]


def stopping_at(length: int) -> Any:
    return transformers.StoppingCriteriaList([lambda ids, _, **__: ids.shape[1] >= length])


def nth(steps: Any, index: int) -> Any:
    """One step's tensor, or None if `generate` returned too few."""
    return steps[index] if index < len(steps) else None


def last_state(steps: Any, index: int) -> Any:
    return steps[index][-1][:, -1] if index < len(steps) else None


def next_scores(model: Any, tokens: Any, mask: Any, cache: Any) -> Any:
    """The scores of one more token, with none of the settings of an earlier call."""
    model.generation_config = transformers.GenerationConfig(pad_token_id=0, max_new_tokens=1)
    wanted = {"return_dict_in_generate": True, "output_scores": True}
    return generate(model, cache=cache, input_ids=tokens, attention_mask=mask, **wanted).scores[0]


def scores_along(model: Any, tokens: Any, prefill: int, cache: Any) -> list[Any]:
    """Make `generate` follow these tokens, and return the scores that it had at each step."""
    seen = []

    def follow(so_far: Any, scores: Any) -> Any:
        seen.append(scores.clone())
        wanted = tokens[:, so_far.shape[1] % tokens.shape[1], None]
        return torch.full_like(scores, -torch.inf).scatter(1, wanted, 0.0)

    model.generate(
        tokens[:, :prefill],
        attention_mask=torch.ones_like(tokens[:, :prefill]),
        past_key_values=cache,
        logits_processor=transformers.LogitsProcessorList([follow]),
        max_new_tokens=tokens.shape[1] - prefill + 1,
        pad_token_id=0,
    )
    return seen
