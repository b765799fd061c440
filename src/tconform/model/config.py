"""Spell a description as a transformers config."""

from typing import Any

import msgspec

from tconform.model.description import Model, Rope
from tconform.model.families import FAMILIES

_KIND_KEYS = {"type": ["type"], "both": ["type", "rope_type"]}


def config_for(model: Model) -> dict[str, Any]:
    """Return the config's keys. Documented defaults are left out, so they are tested too."""
    config: dict[str, Any] = {"bos_token_id": None, "eos_token_id": None}
    derived = {"kv_heads": model.heads, "head_dim": model.hidden / model.heads}
    for key, option in FAMILIES[model.family].options.items():
        value = getattr(model, option.fields[0])
        default = derived.get(option.fields[0]) if option.default == "derived" else option.default
        if value != default:
            config[key] = list(value) if isinstance(value, tuple) else value
    if model.rope:
        config |= _rope_keys(model, model.rope)
        if "rope_parameters" in config:
            config.pop("rope_theta", None)
    return config


def documented_defaults(model: Model) -> dict[str, Any]:
    """Return what the family's keys mean when a config leaves them out."""
    options = FAMILIES[model.family].options.items()
    return {key: o.default for key, o in options if o.default not in (msgspec.UNSET, "derived")}


def rope_parameters(rope: Rope) -> dict[str, Any]:
    """Return the parameters of a scaling that are set, without its kind."""
    ours = {"kind", "spelling", "original_at_top"}
    given = msgspec.json.decode(msgspec.json.encode(rope))
    return {key: value for key, value in given.items() if key not in ours}


def _rope_keys(model: Model, rope: Rope) -> dict[str, Any]:
    block = dict.fromkeys(_KIND_KEYS.get(rope.spelling, ["rope_type"]), rope.kind)
    block |= rope_parameters(rope)
    keys: dict[str, Any]
    if rope.spelling == "rope_parameters":
        keys = {"rope_parameters": {**block, "rope_theta": model.theta}}
    else:
        keys = {"rope_scaling": block}
    if rope.original_at_top:
        keys["original_max_position_embeddings"] = model.trained_length
    return keys
