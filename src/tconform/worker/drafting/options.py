"""Find an architecture's options, and a value for each that is not its default."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

import transformers

from tconform.models.architectures import other_value
from tconform.models.spec import DROPOUT
from tconform.worker.drafting.shrinking import RANDOM_IN_TRAINING, declared_keys, value_of

# These make it another kind of model, choose kernels, or matter only while weights are drawn.
NOT_OPTIONS = re.compile(
    r"use_cache|is_(encoder_)?decoder|add_cross_attention|.*(causal|bidirectional|bi_data).*"
    r"|.*(kernels|flash|checkpointing|init|time_step|noise|summary_|classifier).*"
)
FACTOR = re.compile(r".*(scal|multiplier|factor|coef).*")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
YARN |= {"mscale": 1.3, "mscale_all_dim": 0.7}


def other_values(config: Any) -> Iterator[dict[str, Any]]:
    """Yield each change of one option. Those of a multimodal model are its text part's."""
    if isinstance(text := value_of(config, "text_config"), transformers.PretrainedConfig):
        yield from ({"text_config": change} for change in other_values(text))
        return
    keys = dict.fromkeys([*declared_keys(type(config)), "tie_word_embeddings"])
    yield from _changes_of(config, list(keys))
    for key in keys.keys() & {"attn_config", "ffn_config"}:
        part = value_of(config, key)
        yield from ({key: change} for change in _changes_of(part, list(declared_keys(type(part)))))
    # In the spelling of most published checkpoints, which every release must go on reading.
    if "rope_parameters" in keys and "rope_theta" not in keys:
        yield {"rope_theta": 50.0}
    if {"rope_parameters", "rope_scaling"} & keys.keys():
        yield {"rope_scaling": YARN}


def listed_values(config: Any, table: str) -> Iterator[dict[str, Any]]:
    """Yield the changes that one table of options has for this config."""
    if isinstance(text := value_of(config, "text_config"), transformers.PretrainedConfig):
        yield from ({"text_config": change} for change in listed_values(text, table))
        return
    values = {key: value_of(config, key) for key in declared_keys(type(config))}
    yield from filter(None, (other_value(table, key, values) for key in values))


def _changes_of(config: Any, keys: list[str]) -> Iterator[dict[str, Any]]:
    values = {key: value_of(config, key) for key in keys if not NOT_OPTIONS.fullmatch(key)}
    for key, value in values.items():
        if not RANDOM_IN_TRAINING.fullmatch(key):
            yield from (change for change in _changes(key, values) if change[key] != value)
    # They come all together, so that the other variants can be trained without random numbers.
    rates = {key: (2 + _spread(key)) / 16 for key in values if DROPOUT.fullmatch(key)}
    if rates := {key: rate for key, rate in rates.items() if not isinstance(values[key], bool)}:
        yield rates


def _changes(key: str, values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    value = values[key]
    if isinstance(value, bool):
        yield {key: not value}
    elif change := other_value("options", key, values):
        yield change
    elif isinstance(value, float) and value:  # by several factors, so that no two stay alike
        yield {key: value * (1.25 + _spread(key) / 8)}
    elif isinstance(value, list) and {*map(type, value)} == {float}:
        yield {key: [entry * (1.25 + place / 4) for place, entry in enumerate(value)]}
    elif FACTOR.fullmatch(key) and type(value) is int:
        yield {key: value * (2 + _spread(key) % 2)}
    elif FACTOR.fullmatch(key) and not key.startswith("rope") and value in (None, 0.0):
        yield {key: 0.25}


def _spread(key: str) -> int:
    return zlib.crc32(key.encode()) % 5


def is_a_choice(change: dict[str, Any]) -> bool:
    """Tell whether it picks a method, rather than moving a number."""
    value = next(iter(change.values()))
    is_nested = isinstance(value, dict) and "rope_type" not in value
    return is_a_choice(value) if is_nested else isinstance(value, bool | str)
