"""Say a case in words."""

import json
from typing import Any

from tconform.cases.prompts import Case
from tconform.models.config import config_for
from tconform.models.families import FAMILIES
from tconform.models.spec import Model, ModelSpec
from tconform.running.cases import as_json

_SIZES = {"vocab_size", "num_hidden_layers", "hidden_size", "intermediate_size", "ffn_dim"}
_SIZES |= {"num_attention_heads", "num_key_value_heads", "max_position_embeddings"}


def describe(case: object) -> str:
    if isinstance(case, dict) and any(isinstance(value, Case) for value in case.values()):
        parts = (
            describe(v) if isinstance(v, Case) else f"{k}: {v!r:.300}." for k, v in case.items()
        )
        return "\n".join(parts)
    if not isinstance(case, Case):
        return f"Case: {case!r:.600}."
    prompt, fields = case.prompt, json.loads(as_json(case))  # with only what is not at its default
    extras = [
        f"{name} {_plain(value)}" for name, value in fields["prompt"].items() if name != "tokens"
    ]
    rows = f"{_count(prompt.batch, 'row')} of {_count(prompt.length, 'token')}"
    sentences = [
        f"Model: {_model(case.model)}.",
        f"Input: {', '.join([rows, *extras])}.",
    ]
    rest = fields.get("rules", {}) | {
        name: value
        for name, value in fields.items()
        if name not in {"case", "model", "prompt", "rules", "draft", "text"}
    }
    if draft := getattr(case, "draft", None):
        sentences.append(f"Draft: {_model(draft)}.")
    if rest:
        sentences.append(f"Run with: {_plain(rest)}.")
    return "\n".join(sentences)


def _model(model: Model) -> str:
    if isinstance(model, ModelSpec):
        config = model.config.get("text_config", model.config)
        moved = [f"{key}={json.dumps(config[key])}" for key in model.options]
        return ", ".join([f"{model.model_type} with {model.attention} attention", *moved])
    shared = f" over {model.kv_heads} for keys and values" * (model.kv_heads != model.heads)
    options = {k: v for k, v in config_for(model).items() if k not in _SIZES and v is not None}
    if model.max_positions < 16:
        options["max_position_embeddings"] = model.max_positions
    parts = [
        f"{FAMILIES[model.family].classes} with {_count(model.layers, 'layer')}",
        f"{_count(model.heads, 'head')}{shared}",
        f"{model.attention} attention",
        *([model.dtype] if model.dtype else []),
        *(f"{key}={json.dumps(value)}" for key, value in options.items()),
    ]
    return ", ".join(parts)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {_plain(item)}" for name, item in value.items())
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "(" + "; then ".join(_plain(item).removeprefix("name ") for item in value) + ")"
    if isinstance(value, bool):
        return "on" if value else "off"
    text = str(value)
    return text if len(text) < 100 else f"{text[:100]}..."


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"
