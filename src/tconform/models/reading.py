"""Read a transformers config, in any of its spellings, as our description."""

from typing import Any

import msgspec

from tconform.models.description import Description, Rope
from tconform.models.families import FAMILIES, Family, model_type
from tconform.support.errors import Unusable

ROPE_PARAMETERS = set(Rope.__struct_fields__) - {"kind", "spelling", "original_at_top"}
KNOWN_ACTIVATIONS = {"relu", "silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh"}
# Keys that change the maths in ways that the reference lacks, with the values at which they do not.
BEYOND_THE_REFERENCE: dict[str, Any] = {
    "partial_rotary_factor": 1,
    "use_bidirectional_attention": False,
    "attn_logit_softcapping": None,
    "output_router_logits": False,
    "is_causal": True,
    "is_encoder_decoder": False,
    "add_cross_attention": False,
    "attention_chunk_size": None,
    "dual_chunk_attention_config": None,
    "num_kv_shared_layers": 0,
    "per_layer_config": None,
    "pruned_heads": {},
}
# Where null means "none of that". For other keys it means the same as leaving them out.
NULLABLE = {"sliding_window", "attn_logit_softcapping", "final_logit_softcapping", "pad_token_id"}
POSITIVE = {
    *("vocab", "layers", "hidden", "heads", "kv_heads", "head_dim", "mlp_width", "max_positions"),
    *("experts", "active_experts", "query_width", "theta", "local_theta", "rotary_share"),
}


def flat_config(config: dict[str, Any]) -> dict[str, Any]:
    """A config's settings in one flat spelling, whichever way it says them."""
    rope = dict(config.get("rope_parameters") or {})
    local = rope.pop("sliding_attention", None) or {}
    rope = rope | (rope.pop("full_attention", None) or {}) | (config.get("rope_scaling") or {})
    scaling = config.get("rope_scaling") or rope
    rope["rope_type"] = scaling.get("rope_type") or scaling.get("type") or "default"
    if "rope_theta" in local:
        rope["rope_local_base_freq"] = local["rope_theta"]
    if "_sliding_window_pattern" in config:
        rope["sliding_window_pattern"] = config["_sliding_window_pattern"]
    nested = {"rope_parameters", "rope_scaling", "type", "full_attention"}
    return {key: value for key, value in (config | rope).items() if key not in nested}


def family_of(config: dict[str, Any]) -> str:
    types = {model_type(family): family for family in FAMILIES}
    if not isinstance(found := config.get("model_type"), str) or found not in types:
        raise Unusable(f"model_type {found!r} has no reference; there are {', '.join(types)}")
    return types[found]


def read(config: dict[str, Any]) -> Description:
    name = family_of(config)
    family = FAMILIES[name]
    for key in ("rope_scaling", "rope_parameters"):
        block = _typed(key, config.get(key) or {}, dict)
        for kind in ("full_attention", "sliding_attention"):
            _typed(f"{key}.{kind}", block.get(kind) or {}, dict)
    given = {k: v for k, v in flat_config(config).items() if v is not None or k in NULLABLE}
    flat = family.absent | given
    for key, harmless in BEYOND_THE_REFERENCE.items():
        if key not in family.options and flat.get(key) not in (None, harmless):
            raise Unusable(f"{key} = {flat[key]!r} changes the maths, and the reference lacks it")

    fields: dict[str, Any] = {"family": name, "vocab": 19, "mlp_width": 14} | family.defaults
    types = {field.name: field.type for field in msgspec.structs.fields(Description)}
    for key, option in family.options.items():
        if key in flat:
            fields |= dict.fromkeys(option.fields, _typed(key, flat[key], types[option.fields[0]]))
            if option.fields[0] in POSITIVE and flat[key] is not None and not flat[key] > 0:
                raise Unusable(f"{key} must be greater than 0, and is {flat[key]}")
    fields = {"kv_heads": fields["heads"], "head_dim": fields["hidden"] // fields["heads"]} | fields
    if fields["head_dim"] < 1:
        raise Unusable("there are more attention heads than the hidden size has features")
    if fields.get("embed_dim") == fields["hidden"]:
        fields["embed_dim"] = None
    if fields["activation"] not in KNOWN_ACTIVATIONS:
        raise Unusable(f"the reference lacks the activation {fields['activation']!r}")
    if odd := set(fields.get("layer_types") or []) - {"full_attention", "sliding_attention"}:
        raise Unusable(f"the reference lacks the layer_types entry {odd.pop()!r}")
    return Description(**fields, rope=_rope(config, flat, family) if family.scalings else None)


def _rope(config: dict[str, Any], flat: dict[str, Any], family: Family) -> Rope | None:
    kind = _typed("rope_type", flat["rope_type"], str)
    if family.trained_length_at_top and kind in {"su", "yarn"}:  # Phi-3's earlier names for it
        kind = "longrope"
    if kind not in {"default", *family.scalings}:
        raise Unusable(f"the reference lacks the rope_type {kind!r} for {family.classes}")
    blocks = {key: config.get(key) for key in ("rope_parameters", "rope_scaling")}
    understood = {
        *ROPE_PARAMETERS,
        *family.options,
        *BEYOND_THE_REFERENCE,
        "rope_type",
        "finetuned",
    }
    if odd := flat_config(blocks).keys() - understood:
        raise Unusable(f"the reference lacks the RoPE parameter {odd.pop()!r}")
    if kind == "default":
        return None

    at_top = family.trained_length_at_top or "original_max_position_embeddings" in config
    parameters = {key: value for key, value in flat.items() if key in ROPE_PARAMETERS}
    required = {
        "llama3": ["factor", "low_freq_factor", "high_freq_factor"],
        "longrope": ["short_factor", "long_factor"],
    }
    if missing := [key for key in required.get(kind, ["factor"]) if key not in parameters]:
        raise Unusable(f"RoPE of type {kind} needs {missing[0]}")
    if kind in {"linear", "dynamic"}:  # which know no trained length but the limit
        parameters = {"factor": parameters["factor"]}
    if (key := "original_max_position_embeddings") in parameters:
        parameters[key] = _typed(key, parameters[key], int)
    spelling = "rope_type" if config.get("rope_scaling") else "rope_parameters"
    rope: Rope = _typed(
        "RoPE", parameters | {"kind": kind, "spelling": spelling, "original_at_top": at_top}, Rope
    )
    if not all(
        value > 0
        for value in (rope.factor, rope.original_max_position_embeddings)
        if value is not None
    ):
        raise Unusable("RoPE's factor and original length must be greater than 0")
    return rope


def _typed(key: str, value: Any, kind: Any) -> Any:
    whole = isinstance(value, float) and value.is_integer() and kind in (int, int | None)
    try:
        return msgspec.convert(int(value) if whole else value, kind)
    except msgspec.ValidationError as problem:
        raise Unusable(f"{key}: {problem}") from None
