"""Shrink a config by general rules, keeping every kind of layer."""

import dataclasses
import inspect
import re
from typing import Any

import transformers

from tconform.models.architectures import overrides, tiny_size
from tconform.models.blueprint import ORDINARY_TOKENS, VOCAB, merged

DEPTHS = re.compile(
    r"num_hidden_layers|n_layers?|num_layers|(num_)?(de|en)coder_layers|depth|num_blocks"
)
RANDOM_IN_TRAINING = re.compile(r".*(dropout|pdrop|layerdrop|jitter|drop_path).*")
TRAINED_LENGTH = "original_max_position_embeddings"
MOST_KINDS = 4  # of layer


def tiny_config(config: Any, attempt: int, given: frozenset[str] = frozenset()) -> dict[str, Any]:
    """Return the keys that make the config tiny. `given` are those that a user's file states."""
    declared, keys = declared_keys(type(config)), dict[str, Any]()
    values = {key: value_of(config, key) for key in declared}
    specials = iter(range(VOCAB - 1, ORDINARY_TOKENS - 1, -1))
    for key, value in values.items():
        if isinstance(value, transformers.PretrainedConfig):
            named = {"model_type": value.model_type} if value.model_type else {}
            keys[key] = tiny_config(value, attempt) | named
        elif re.fullmatch(r".*token_(id|index)", key) and value is not None:
            special = 0 if key == "pad_token_id" else next(specials, ORDINARY_TOKENS)
            keys[key] = None if key.startswith("forced") else special
        elif key.startswith("rope_") and isinstance(value, dict) and TRAINED_LENGTH in value:
            is_steady = "longrope" not in value.values()  # or it would switch within a case
            keys[key] = value | {TRAINED_LENGTH: 8 if is_steady else 32}
        elif RANDOM_IN_TRAINING.fullmatch(key) and isinstance(value, float) and value:
            keys[key] = 0.0
        # A key that defaults to None is mostly derived from the others.
        elif is_whole(declared[key]) or key in given:
            size = declared[key] if value is None and key not in given else value  # switched off
            keys |= _size(key, size, values) if is_whole(size) and size > 0 else {}
    if "qk_rope_head_dim" in keys and "num_key_value_heads" in keys:  # latent attention
        keys["num_key_value_heads"] = keys["num_attention_heads"]
    if "head_dim" in keys and min(_rotated_shares(values), default=1) < 0.5:
        keys["head_dim"] = 16  # which leaves more than one plane to turn
    if "type_vocab_size" in keys:
        keys["type_vocab_size"] = 2
    is_an_encoder = "is_decoder" in declared or "type_vocab_size" in declared
    if is_an_encoder and not value_of(config, "is_encoder_decoder"):
        keys["is_decoder"] = True
    return merged(keys | _layers(values, declared), overrides(config.model_type, attempt))


def declared_keys(config_class: Any) -> dict[str, Any]:
    """Map the keys that are the architecture's own to their defaults."""
    shared = transformers.PretrainedConfig
    if "__dataclass_fields__" in vars(shared):
        own = {
            name
            for kind in config_class.__mro__[:-1]
            if kind not in shared.__mro__
            for name in inspect.get_annotations(kind)
        }
        return {f.name: f.default for f in dataclasses.fields(config_class) if f.name in own}
    kinds = [kind for kind in reversed(config_class.__mro__) if kind not in shared.__mro__]
    parameters = (p for kind in kinds for p in inspect.signature(kind).parameters.values())
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def value_of(config: Any, key: str) -> Any:
    """Some configs raise for a key that differs from layer to layer, so look at what is stored."""
    stored = vars(config)
    return stored[key] if key in stored else getattr(config, key, None)


def is_whole(value: object) -> bool:
    return type(value) is int


def _size(key: str, value: int, values: dict[str, Any]) -> dict[str, int]:
    if key.endswith("num_key_value_heads"):  # keep whether all, some or no heads share their keys
        heads = values.get(key.replace("key_value", "attention"))
        return {key: 4 if value == heads else min(value, 2)}
    return {} if (size := tiny_size(key, value)) is None else {key: size}


def _rotated_shares(values: dict[str, Any]) -> list[float]:
    rope = values.get("rope_parameters") or {}
    blocks = [block for block in (values, rope, *rope.values()) if isinstance(block, dict)]
    return [share for block in blocks if (share := block.get("partial_rotary_factor"))]


def _layers(values: dict[str, Any], declared: dict[str, Any]) -> dict[str, Any]:
    """Keep the first layer of each kind, and cut every list of layers in the same way."""
    depths = [key for key in values if DEPTHS.fullmatch(key) and is_whole(declared[key])]
    if not depths:
        return {}
    count = values[min(depths, key=lambda key: "encoder" in key)]
    lists = {
        key: list(value)
        for key, value in values.items()
        if isinstance(value, list | tuple) and len(value) == count > MOST_KINDS
        if list(value) != list(range(count))
    }
    kinds = [repr([entries[layer] for entries in lists.values()]) for layer in range(count)]
    kept = sorted({kinds.index(kind) for kind in kinds})[:MOST_KINDS]
    if len(kept) < 3:
        kept *= 2  # so that each kind also feeds the other
    keys: dict[str, Any] = dict.fromkeys(depths, len(kept))
    for key, entries in lists.items():
        is_derived = declared[key] is None and len(set(map(repr, entries))) == 1
        if not is_derived:  # which leaves it to follow the options
            picked = [entries[layer] for layer in kept]
            keys[key] = [(is_whole(e) and e and tiny_size(key, e)) or e for e in picked]
    return keys
