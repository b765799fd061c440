"""Spell a description as a transformers config."""

import json
from typing import Any

import msgspec

from tconform.models.description import Description, Rope
from tconform.models.families import FAMILIES
from tconform.models.reading import read

_KIND_KEYS = {"type": ["type"], "both": ["type", "rope_type"]}


def config_for(model: Description) -> dict[str, Any]:
    """Return the config's keys. Documented defaults are left out, so they are tested too."""
    if model.source:
        return _as_the_user_spells_it(model, json.loads(model.source))
    derived = {"kv_heads": model.heads, "head_dim": model.hidden / model.heads}
    implied = {
        key: derived.get(option.fields[0]) if option.default == "derived" else option.default
        for key, option in FAMILIES[model.family].options.items()
    }
    config = {k: v for k, v in _every_option(model).items() if v != implied[k]}
    if model.rope:
        config |= _rope_keys(model, model.rope)
        if "rope_parameters" in config:
            for key in ("rope_theta", "rope_local_base_freq", "partial_rotary_factor"):
                config.pop(key, None)
    return {"bos_token_id": None, "eos_token_id": None} | config


def _every_option(model: Description) -> dict[str, Any]:
    options = FAMILIES[model.family].options.items()
    values = {key: getattr(model, option.fields[0]) for key, option in options}
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in values.items()
    }


def _as_the_user_spells_it(model: Description, source: dict[str, Any]) -> dict[str, Any]:
    """Return the user's file, with only those options changed that the case has changed."""
    original = _every_option(read(source))
    return source | {k: v for k, v in _every_option(model).items() if v != original[k]}


def documented_defaults(model: Description) -> dict[str, Any]:
    """Return what the family's keys mean when a config leaves them out."""
    options = FAMILIES[model.family].options.items()
    return {key: o.default for key, o in options if o.default not in (msgspec.UNSET, "derived")}


def rope_parameters(rope: Rope) -> dict[str, Any]:
    """Return the parameters of a scaling that are set, without its kind."""
    ours = {"kind", "spelling", "original_at_top"}
    given = msgspec.json.decode(msgspec.json.encode(rope))
    return {key: value for key, value in given.items() if key not in ours}


def _rope_keys(model: Description, rope: Rope) -> dict[str, Any]:
    block: dict[str, Any] = dict.fromkeys(_KIND_KEYS.get(rope.spelling, ["rope_type"]), rope.kind)
    block |= rope_parameters(rope)
    keys: dict[str, Any]
    if rope.spelling == "rope_parameters":
        block |= {"rope_theta": model.theta}
        if model.rotary_share != 1:
            block["partial_rotary_factor"] = model.rotary_share
        local = {"rope_type": "default", "rope_theta": model.local_theta}
        by_layer = {"full_attention": block, "sliding_attention": local}
        keys = {"rope_parameters": by_layer if model.local_theta else block}
    else:
        keys = {"rope_scaling": block}
    if rope.original_at_top:
        keys["original_max_position_embeddings"] = model.trained_length
    return keys
