"""The tiny models of one architecture, as one build drafted them for all builds to run."""

from typing import Any

from msgspec import Struct

MIXES = ("options_1", "options_2", "options_3")
VARIANTS = ("defaults", *MIXES, "odd_sizes", "switched_off")
VOCAB = 64
ORDINARY_TOKENS = 48  # ids from here on are the special ones, which no prompt holds

# For each tensor of a checkpoint: its shape, and the value that its random numbers centre on. One
# with None for that is not learnt, and keeps the values that the model gives it.
Weights = dict[str, tuple[list[int], float | None]]


class Variant(Struct, frozen=True):
    options: dict[str, Any]  # on top of the blueprint's config
    weights: Weights


class Blueprint(Struct, frozen=True, kw_only=True):
    model_type: str
    config: dict[str, Any] = {}
    variants: list[Variant] = []  # one for each of VARIANTS
    untried: dict[str, str] = {}  # the options that are in none of them, and what each raised
    problem: str | None = None  # why there are none


def merged(config: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Change a config, within its sub-configs too. A "-" leaves a key out."""
    result = config | {
        key: merged(config[key], value)
        if isinstance(value, dict) and isinstance(config.get(key), dict)
        else value
        for key, value in changes.items()
    }
    return {key: value for key, value in result.items() if value != "-"}
