"""Draw models and prompts for an architecture that has no reference, from its blueprint."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tconform.cases.draw import Draw
from tconform.cases.models import UNFIXED
from tconform.cases.prompts import Case, Prompt, padded, plain_prompt
from tconform.models.blueprint import VARIANTS, Blueprint, merged
from tconform.models.spec import DROPOUT, ModelSpec

OFTEN_RAISES = re.compile("output_router_logits")  # over a cache, and so hides the other options
NO_PLAIN_LOSS = re.compile(f"{DROPOUT.pattern}|z_loss.*|output_router_logits")
LONGEST = 13  # more than three chunks, and than two windows


def blueprint_model(
    d: Draw, *, from_checkpoint: bool = False, plain_loss: bool = False
) -> ModelSpec:
    blueprint: Blueprint = d.fixed["config"]
    if "options" in d.fixed:
        variant = blueprint.variants[VARIANTS.index(d.fixed["options"])]
    else:
        variant = d.in_turn(blueprint.variants)
    options = _without(variant.options, NO_PLAIN_LOSS) if plain_loss else variant.options
    if not from_checkpoint and not d.one_in(3):
        options = _without(options, OFTEN_RAISES)
    return ModelSpec(
        model_type=blueprint.model_type,
        config=merged(blueprint.config, options),
        options=tuple(k for k, v in options.get("text_config", options).items() if v != "-"),
        attention="eager" if from_checkpoint else d.fixed.get("attention") or d.in_turn(UNFIXED),
        seed=d.between(0, 99),
        weights=variant.weights if from_checkpoint else None,
    )


def _without(options: dict[str, Any], keys: re.Pattern[str]) -> dict[str, Any]:
    kept = {key: value for key, value in options.items() if not keys.fullmatch(key)}
    return kept | {
        key: _without(part, keys) for key, part in kept.items() if key.endswith("_config")
    }


def prompt_for(
    d: Draw,
    model: ModelSpec,
    sides: Sequence[str | None],
    batch: int | None = None,
    shortest: int = 2,
) -> Prompt:
    """Draw rows with padding on one of these sides, or for None without any."""
    # An architecture has few cases, so most must be long enough to cross its windows and chunks.
    shortest = max(shortest, d.in_turn((2, 7, 9)))
    prompt = plain_prompt(
        d, model, batch=batch or d.in_turn((1, 2, 2, 3)), shortest=shortest, longest=LONGEST
    )
    if side := d.in_turn(sides):
        prompt = padded(d, prompt, side)
    # Only a model that counts positions from the mask could do without them after padding.
    return prompt.with_positions() if d.in_turn((False, False, True)) or side == "left" else prompt


def passes(
    d: Draw, sides: Sequence[str | None] = (None, "left", "right"), batch: int | None = None
) -> Case:
    model = blueprint_model(d)
    return Case(model=model, prompt=prompt_for(d, model, sides, batch))


def unpadded_passes(d: Draw) -> Case:
    case = passes(d, [None])
    return replace(case, prompt=replace(case.prompt, embeds=d.fixed.get("given") == "embeddings"))
