"""One declared probe for each feature that some release lacks.

Probes look at the code and never at the version, which says little about a commit between two
releases. A probe that turns false for a feature that worked is reported as `removed`.
"""

import inspect
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import transformers

from tconform.model.families import FAMILIES


class Probe:
    """Questions about one family in this build, or about a plug-in's own model class."""

    def __init__(self, family: str, own_class: Any = None):
        self.family, self._own_class = family, own_class
        self.modeling = f"models/{family}/modeling_{family}.py"
        self._answers: dict[str, bool] = {}

    def offers(self, feature: str) -> bool:
        """`option X` asks for a config key, and `setting X` for one of `generate`."""
        if feature not in self._answers:
            kind, _, name = feature.partition(" ")
            if not _source(self.modeling):
                answer = False
            elif feature in PROBES:
                answer = PROBES[feature](self)
            elif kind == "option":
                answer = hasattr(self.config, name)
            else:
                answer = hasattr({"setting": transformers.GenerationConfig}[kind](), name)
            self._answers[feature] = answer
        return self._answers[feature]

    @cached_property
    def model_class(self) -> Any:
        stock_name = f"{FAMILIES[self.family].classes}ForCausalLM"
        return self._own_class or getattr(transformers, stock_name)

    @cached_property
    def config(self) -> Any:
        return self.model_class.config_class()

    def accepts(self, argument: str) -> bool:
        return argument in inspect.signature(self.model_class.forward).parameters

    def flag(self, *names: str) -> bool:
        return any(getattr(self.model_class, name, False) for name in names)

    def models_with(self, *texts: str) -> bool:
        return any(text in _source(self.modeling) for text in texts)


@cache
def _source(file: str) -> str:
    path = Path(transformers.__file__).parent / file
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _cache_has(kind: str, method: str) -> bool:
    return hasattr(getattr(transformers, kind, None), method)


def _dynamic_cache_takes(text: str) -> bool:
    cache_class = getattr(transformers, "DynamicCache", object)
    return any(text in name for name in inspect.signature(cache_class.__init__).parameters)


PROBES: dict[str, Callable[[Probe], bool]] = {
    # Every stock model has these; a plug-in may not.
    **dict.fromkeys(
        [
            "eager attention",
            "default attention",
            "keyword arguments",
            "generate",
            "default cache",
            "a readable cache",
        ],
        lambda _: True,
    ),
    "the family": lambda p: bool(p.model_class),
    "sdpa attention": lambda p: p.flag("_supports_sdpa"),
    "flex_attention attention": lambda p: p.flag("_supports_flex_attn"),
    "flash_attention_2 attention": lambda p: (
        p.flag("_supports_flash_attn_2", "_supports_flash_attn")
        and hasattr(p.config, "_attn_implementation")
        and transformers.utils.is_flash_attn_2_available()
    ),
    "offloaded cache": lambda p: (
        p.offers("dynamic cache") and "offload" in _source("cache_utils.py")
    ),
    "position_ids": lambda p: p.accepts("position_ids"),
    "logits_to_keep": lambda p: p.accepts("logits_to_keep") or p.accepts("num_logits_to_keep"),
    "logits_to_keep by index": lambda p: p.accepts("logits_to_keep"),
    "4D masks": lambda p: (
        p.offers("dynamic cache")
        and (
            bool(_source("masking_utils.py"))
            or "shape) == 4" in _source("modeling_attn_mask_utils.py")
        )
    ),
    "packed documents": lambda p: "packed_sequence" in _source("masking_utils.py"),
    # Config options that are not simply attributes of the default config.
    "option rope_theta": lambda p: (
        hasattr(p.config, "rope_theta") or p.offers("option rope_parameters")
    ),
    "option rope_scaling": lambda p: p.models_with("rope_scaling", "rope_parameters"),
    "option partial_rotary_factor": lambda p: p.models_with("partial_rotary_factor", "q_pass"),
    "option rope_local_base_freq": lambda _: True,
    "option sliding_window_pattern": lambda _: True,
    "option head_dim": lambda p: p.models_with('"head_dim"', "config.head_dim"),
    "option original_max_position_embeddings": lambda p: p.offers("RoPE types by name"),
    "RoPE types by name": lambda p: p.models_with("ROPE_INIT_FUNCTIONS", "rope_parameters"),
    "YaRN's mscale": lambda p: "mscale_all_dim" in _source("modeling_rope_utils.py"),
    "YaRN's truncate": lambda p: "truncate" in _source("modeling_rope_utils.py"),
    # Caches.
    "legacy cache": lambda p: not p.offers("dynamic cache") or p.models_with("from_legacy_cache"),
    "dynamic cache": lambda p: p.flag("_supports_cache_class") or _cache_has("Cache", "reset"),
    "trimmed cache": lambda p: _dynamic_cache_takes("config"),
    "static cache": lambda p: p.flag("_supports_static_cache", "_can_compile_fullgraph"),
    "static cache by name": lambda p: p.offers("static cache") or p.flag("_setup_cache"),
    "sliding cache": lambda p: p.models_with("SlidingWindowCache", "create_sliding_window"),
    "sliding cache by name": lambda p: p.offers("sliding cache"),
    "sliding cache for mixed layers": lambda p: p.offers("option layer_types"),
    "sink cache": lambda p: p.offers("dynamic cache") and _cache_has("SinkCache", "_rotate_half"),
    "a stated capacity": lambda p: _cache_has("StaticCache", "get_max_length"),
    "crop": lambda p: _cache_has("DynamicCache", "crop"),
    "crop to a length": lambda p: (
        p.offers("crop")
        and "max_length" in inspect.signature(transformers.DynamicCache.crop).parameters
    ),
    "static crop": lambda p: hasattr(getattr(transformers, "StaticLayer", None), "crop"),
    "crop past a window": lambda p: (
        "record_past" in _source("cache_utils.py") and not p.offers("crop to a length")
    ),
    "dynamic reset": lambda p: _cache_has("DynamicCache", "reset"),
    "select": lambda p: _cache_has("DynamicCache", "batch_select_indices"),
    "repeat": lambda p: _cache_has("DynamicCache", "batch_repeat_interleave"),
    "split": lambda p: _cache_has("DynamicCache", "batch_split"),
    "legacy": lambda p: _cache_has("DynamicCache", "to_legacy_cache"),
    "rebuild": lambda p: _dynamic_cache_takes("cache_data"),
    # Generation.
    "contrastive search": lambda p: (
        any(
            hasattr(transformers.GenerationMixin, name)
            for name in ("contrastive_search", "_contrastive_search")
        )
        and "transformers-community/contrastive-search" not in _source("generation/utils.py")
    ),
    "setting prompt_lookup_num_tokens": lambda p: "prompt_lookup" in _source("generation/utils.py"),
    "a cache from generate": lambda p: (
        "past_key_values=model_kwargs.get" in _source("generation/utils.py")
        or p.offers("static cache by name")
    ),
    "sequence_bias as a list": lambda p: "_into_dict" in _source("generation/logits_process.py"),
    # Training.
    "num_items_in_batch": lambda p: bool(_source("loss/loss_utils.py")),
    "shift_labels": lambda p: (
        "shift_labels=" in _source("loss/loss_utils.py").replace(" ", "")
        and "shift_labels is None" in _source("loss/loss_utils.py")
    ),
    "a choice of checkpointing": lambda p: (
        len(inspect.signature(p.model_class.gradient_checkpointing_enable).parameters) > 1
    ),
}


probe_of = cache(Probe)
