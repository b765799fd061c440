"""The user's own model: fetch its config, and shrink the sizes while keeping the behaviour."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from tconform.models.description import Description, OwnConfig
from tconform.models.families import FAMILIES, model_type
from tconform.models.reading import NULLABLE, family_of, read
from tconform.support.errors import Unusable
from tconform.support.files import read_text
from tconform.support.paths import user_path

WINDOW = 4
# Longer than most cases, so that only those about RoPE cross it.
TRAINED_LENGTH = 32
SHORTEST_LIMIT = 64
LARGEST_GROUP = 64
DEEPEST = 50
ABOUT_THE_WEIGHTS = {"architectures", "dtype", "torch_dtype", "quantization_config"}
ROPE_KEYS = ("rope_scaling", "rope_parameters", "original_max_position_embeddings")
OTHER_SPELLINGS = ("_sliding_window_pattern", *ROPE_KEYS)


@dataclass(frozen=True)
class Shrunk:
    config: OwnConfig
    account: str


@dataclass(frozen=True)
class OwnModel:
    family: str
    account: str  # of how it is checked
    config: OwnConfig | None = None  # if the reference describes it
    file: str | None = None  # and otherwise its text part, for a build to shrink


def own_model(place: str) -> OwnModel:
    return of_config(fetch(place), place)


def of_config(whole: dict[str, Any], place: str) -> OwnModel:
    text = text_part(whole, place)
    if text["model_type"] in map(model_type, FAMILIES):
        shrunk = shrink(whole, place)
        return OwnModel(family_of(text), shrunk.account, config=shrunk.config)
    account = (
        f"{place}: checked as a tiny {text['model_type']} with random weights. It has no "
        "reference, so each build is compared with its own plain pass, and with the one before."
    )
    kept = {key: value for key, value in text.items() if key not in ABOUT_THE_WEIGHTS}
    return OwnModel(text["model_type"], account, file=json.dumps(kept))


def text_part(whole: dict[str, Any], name: str) -> dict[str, Any]:
    config = nested if isinstance(nested := whole.get("text_config"), dict) else whole
    if config is nested and "model_type" not in config:
        config = config | {"model_type": f"{whole.get('model_type')}_text"}
    if not isinstance(config.get("model_type"), str):
        raise Unusable(f"{name} states no model_type")
    if "auto_map" in whole | config:
        raise Unusable(
            f"{name}: auto_map asks for remote code, which is never run; "
            "remove it to check stock code"
        )
    return config


def is_a_hub_id(place: str) -> bool:
    is_a_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", place) and not place.endswith(".json")
    return bool(is_a_name) and not user_path(place).exists()


def fetch(place: str) -> dict[str, Any]:
    path = user_path(place)
    if is_a_hub_id(place):
        path = _from_hub(place)
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        raise Unusable(f"there is no config file {path}")
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as problem:
        raise Unusable(
            f"{path}, line {problem.lineno}, column {problem.colno}: {problem.msg}"
        ) from None
    except ValueError as problem:  # a number of thousands of digits
        raise Unusable(f"{path}: {problem}") from None
    except RecursionError:
        raise Unusable(f"{path} is nested too deeply to be a config") from None
    if not isinstance(config, dict):
        raise Unusable(f"{path} holds no JSON object")
    if _depth(config) > DEEPEST:
        raise Unusable(f"{path} is nested too deeply to be a config")
    return config


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [part for part in level if isinstance(part, dict | list)]:
        depth += 1
        level = [x for part in level for x in (part.values() if isinstance(part, dict) else part)]
    return depth


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as problem:  # noqa: BLE001 - it raises its HTTP library's errors too
        reason = " ".join(str(problem).split())
        raise Unusable(
            f"{name} is no path, and its config could not be fetched: {reason}"
        ) from None


def shrink(whole: dict[str, Any], name: str) -> Shrunk:
    config = text_part(whole, name)
    try:
        family = FAMILIES[family_of(config)]
        model = read(config)
        sizes = {k: v for k, v in _sizes(model, config).items() if k in family.options}
    except Unusable as problem:
        raise Unusable(f"{name}: {problem}") from None

    relevant = {*family.options, *OTHER_SPELLINGS, "model_type"}
    kept = {k: v for k, v in config.items() if k in relevant and (v is not None or k in NULLABLE)}
    small = _typed_alike(copy.deepcopy(kept)) | sizes
    if "_sliding_window_pattern" in small:
        small["_sliding_window_pattern"] = small.pop("sliding_window_pattern")
    _shrink_rope(small, model)
    small |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])

    scaled = {k: v for k, v in small.items() if v != config.get(k) and not k.endswith("token_id")}
    lines = [
        f"{name}: checked as a tiny {family.classes} with random weights, against the reference.",
        "  Kept: "
        + ", ".join(f"{k} {_brief(v)}" for k, v in sorted(kept.items()) if small[k] == v),
        "  Scaled: "
        + ", ".join(
            f"{k} {_brief(config.get(k))} -> {_brief(v)}" for k, v in sorted(scaled.items())
        ),
        "  Ignored: "
        + (", ".join(sorted((whole | config).keys() - relevant - {"text_config"})) or "nothing"),
    ]
    if (whole | config).get("quantization_config"):
        lines.append("  The model is quantised. It is checked unquantised.")
    return Shrunk(OwnConfig(json.dumps(whole), json.dumps(small, sort_keys=True)), "\n".join(lines))


def _sizes(model: Description, config: dict[str, Any]) -> dict[str, Any]:
    group, rest = divmod(model.heads, model.kv_heads)
    if rest or group > LARGEST_GROUP:
        raise Unusable(
            f"num_attention_heads must be 1 to {LARGEST_GROUP} times num_key_value_heads"
        )
    if model.layer_types and len(model.layer_types) != model.layers:
        raise Unusable("layer_types must have an entry for each of num_hidden_layers")
    kv_heads = min(model.kv_heads, 2)
    own_head_dim = model.situations()["own-head-dim"]
    hidden = group * kv_heads * (16 if own_head_dim else 8)
    if model.hidden % model.heads:  # keep that the heads do not divide the width
        hidden += 8 if 8 % (group * kv_heads) else 1
    _, limit = _lengths(model)
    # The first stretches of alike layers, one layer for each.
    pattern = [kind for kind, _ in groupby(model.layer_types or [])][:3]
    layers = min(model.layers, max(len(pattern), 2))
    sizes: dict[str, Any] = {
        "vocab_size": 19,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "pretraining_tp": 1,
        "intermediate_size": 16,
        "ffn_dim": 14,
        "num_attention_heads": group * kv_heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": limit,
        "max_window_layers": layers
        if model.full_layers >= model.layers
        else min(model.full_layers, 1),
        "sliding_window_pattern": min(model.window_period or 2, 2),
        "num_local_experts": min(model.experts, min(model.active_experts, 3) + 2),
        "num_experts_per_tok": min(model.active_experts, 3),
        "query_pre_attn_scalar": max(1, round(8 * (model.query_width or 0) / model.head_dim)),
    }
    if config.get("head_dim") or own_head_dim or "head_dim" in FAMILIES[model.family].absent:
        sizes["head_dim"] = 8
    if config.get("word_embed_proj_dim"):
        sizes["word_embed_proj_dim"] = 10 if model.embed_dim else hidden
    if pattern:
        sizes["layer_types"] = (pattern * 2)[:layers]
    if model.window:
        sizes["sliding_window"] = WINDOW if model.window < model.max_positions else limit
    return sizes


def _lengths(model: Description) -> tuple[int, int]:
    """Return the trained length and the limit, in the ratio that they had."""
    ratio = max(model.max_positions, 1) / max(model.trained_length, 1)
    trained = TRAINED_LENGTH if ratio * TRAINED_LENGTH >= SHORTEST_LIMIT else SHORTEST_LIMIT
    return trained, round(trained * ratio)


def _shrink_rope(small: dict[str, Any], model: Description) -> None:
    trained, _ = _lengths(model)
    planes = int(8 * model.rotary_share) // 2
    if model.rope and model.rope.original_at_top:
        small["original_max_position_embeddings"] = trained
    for block in _blocks(small):
        if "original_max_position_embeddings" in block:
            block["original_max_position_embeddings"] = trained
        for key in {"short_factor", "long_factor"} & block.keys():
            if len(block[key]) != model.planes:
                raise Unusable(
                    f"{key} must have {model.planes} entries, one for each plane of a head"
                )
            block[key] = [block[key][len(block[key]) * plane // planes] for plane in range(planes)]


def _blocks(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield config
    for value in config.values():
        if isinstance(value, dict):
            yield from _blocks(value)


def _typed_alike(config: dict[str, Any]) -> dict[str, Any]:
    """Write 1000000 and 1e6 the same way, and leave out RoPE parameters that are null."""
    real = re.compile("theta|freq|factor$|eps$|drop|capping|^beta|^mscale")
    for block in _blocks(config):
        for key, value in list(block.items()):
            if value is None and block is not config:
                del block[key]
            elif type(value) is int and real.search(key):
                block[key] = float(value)
    return config


def _brief(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, sort_keys=True)
    return text if len(text) < 160 else f"{text[:160]}..."
