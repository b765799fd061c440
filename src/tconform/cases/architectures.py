"""Draw models and prompts for an architecture that has no reference, from its blueprint."""

from collections.abc import Sequence

from msgspec.structs import replace

from tconform.cases.draw import Draw
from tconform.cases.models import UNFIXED
from tconform.cases.prompts import Case, Prompt, padded, plain_prompt
from tconform.models.blueprint import VARIANTS, Blueprint, merged
from tconform.models.spec import ModelSpec

LONGEST = 13  # more than three chunks, and than two windows


def blueprint_model(d: Draw, *, from_checkpoint: bool = False) -> ModelSpec:
    blueprint: Blueprint = d.fixed["config"]
    if "options" in d.fixed:
        number = VARIANTS.index(d.fixed["options"])
    else:
        number = d.pick((0, 1, 2, 1, 2)) % len(blueprint.variants)
    variant = blueprint.variants[number]
    return ModelSpec(
        model_type=blueprint.model_type,
        config=merged(blueprint.config, variant.options),
        options=tuple(variant.options.get("text_config", variant.options)),
        attention="eager" if from_checkpoint else d.parameter("attention", UNFIXED),
        seed=d.between(0, 99),
        weights=variant.weights if from_checkpoint else None,
    )


def prompt_for(
    d: Draw,
    model: ModelSpec,
    sides: Sequence[str | None],
    batch: int | None = None,
    shortest: int = 2,
) -> Prompt:
    """Draw rows with padding on one of these sides, or for None without any."""
    prompt = plain_prompt(
        d, model, batch=batch or d.pick((1, 2, 2)), shortest=shortest, longest=LONGEST
    )
    if side := d.pick(sides):
        prompt = padded(d, prompt, side)
    # Only a model that counts positions from the mask could do without them after padding.
    return prompt.with_positions() if side == "left" or d.one_in(3) else prompt


def passes(
    d: Draw, sides: Sequence[str | None] = (None, "left", "right"), batch: int | None = None
) -> Case:
    model = blueprint_model(d)
    return Case(model=model, prompt=prompt_for(d, model, sides, batch))


def unpadded_passes(d: Draw) -> Case:
    case = passes(d, [None])
    return replace(case, prompt=replace(case.prompt, embeds=d.one_in(2)))
