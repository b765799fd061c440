"""Find an architecture's options, and a value for each that is not its default."""

import re
from collections.abc import Iterator
from typing import Any

import transformers

from tconform.worker.drafting.shrinking import RANDOM_IN_TRAINING, declared_keys, value_of

# These make it another kind of model, choose kernels, or matter only while weights are drawn.
NOT_OPTIONS = re.compile(
    r"use_cache|is_(encoder_)?decoder|add_cross_attention|.*(causal|bidirectional|bi_data).*"
    r"|.*(kernels|flash|checkpointing|init|time_step|noise|summary_|classifier).*"
)
OTHER_VALUES: list[tuple[str, Any]] = [
    (r".*(eps|epsilon)", 0.01),
    (r".*(theta|rotary_emb_base|base_freq)", 50.0),
    (r".*(softcap|soft_cap).*|.*_cap", 2.0),
    (r"clip_qkv|swiglu_limit", 1.0),
    (r"partial_rotary_factor|rotary_pct", 0.5),
    (r"sliding_window", 5),
    (r"n(um)?_shared_experts", 2),
    (r"(mamba_)?d_conv|conv_kernel|.*conv_kernel_(dim|size)|conv_L_cache", 3),
    (r"num_experts_per_tok", 3),
    (r"num_key_value_heads", 2),
    (r"hidden_act|hidden_activation|activation_function", "gelu"),
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}


def other_values(config: Any) -> Iterator[dict[str, Any]]:
    """Yield each change of one option. Those of a multimodal model are its text part's."""
    if isinstance(text := value_of(config, "text_config"), transformers.PretrainedConfig):
        yield from ({"text_config": change} for change in other_values(text))
        return
    keys = dict.fromkeys([*declared_keys(type(config)), "tie_word_embeddings"])
    for key in keys:
        if not (NOT_OPTIONS.fullmatch(key) or RANDOM_IN_TRAINING.fullmatch(key)):
            value = value_of(config, key)
            if (other := _other_value(key, value)) not in (None, value):
                yield {key: other}
    # In the spelling of most published checkpoints, which every release must go on reading.
    if "rope_parameters" in keys and "rope_theta" not in keys:
        yield {"rope_theta": 50.0}
    if {"rope_parameters", "rope_scaling"} & keys.keys():
        yield {"rope_scaling": YARN}


def _other_value(key: str, value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    for pattern, other in OTHER_VALUES:
        if re.fullmatch(pattern, key):
            return other
    is_a_factor = type(value) is int and re.search("scal|multiplier", key)
    if isinstance(value, float):
        return 1.5 * value
    return 2 * value if is_a_factor else None
