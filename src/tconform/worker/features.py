"""One probe for each feature that some release lacks.

A feature is there if the interface declares it, or else if using it on a tiny model has an effect.
A probe never reads the version or the source, and it leaves to the checks whether the feature works
rightly. A probe that turns false for a feature that worked is reported as `removed`.
"""

import importlib.util
import inspect
import json
from functools import cache, lru_cache
from typing import Any

import torch
import transformers
from msgspec.structs import replace

from tconform.models.description import Description
from tconform.models.families import plain_model
from tconform.models.spec import Model, ModelSpec
from tconform.worker.portable import architectures, caches, models
from tconform.worker.probe import IDS, REFUSALS, Probe, Question


@cache
def probe_of(family: str) -> Probe:
    return Probe(replace(plain_model(family), window=8), _question)


@lru_cache(maxsize=8)  # each holds a model
def _probe_of_spec(model_type: str, config: str) -> Probe:
    options = {key: value for key, value in json.loads(config).items() if key != "model_type"}
    return Probe(ModelSpec(model_type=model_type, config=options), _question)


def probe_for(model: Model) -> Probe:
    if isinstance(model, Description):
        return probe_of(model.family)
    return _probe_of_spec(model.model_type, json.dumps(model.config))


def forget_answers() -> None:
    probe_of.cache_clear()
    models.parsed_config.cache_clear()
    _probe_of_spec.cache_clear()


def _question(feature: str) -> Question:
    """`option X` asks for a config key, `setting X` for one of `generate`, `head X` for a class."""
    kind, _, name = feature.partition(" ")
    by_kind: dict[str, Question] = {
        "option": lambda p: hasattr(p.config, name),
        "head": lambda p: type(p.config) in getattr(transformers, name)._model_mapping,
        "setting": lambda _: hasattr(transformers.GenerationConfig(), name),
    }
    if feature not in PROBES and kind not in by_kind:
        raise ValueError(f"there is no feature {feature!r}; choose from {', '.join(PROBES)}")
    return PROBES.get(feature) or by_kind[kind]


def _in_the_library(probe: Question) -> Question:
    """Where Llama has a feature of shared code, another family that ignores it is at fault."""
    return lambda p: probe(p) or (p.family != "llama" and probe(probe_of("llama")))


def _exports(module: str, name: str) -> bool:
    path = f"transformers.{module}"
    return bool(importlib.util.find_spec(path)) and hasattr(importlib.import_module(path), name)


def _differ(one: Any, other: Any) -> bool:
    return not torch.allclose(one, other, atol=1e-5, equal_nan=True)


def _takes_attention(name: str, dtype: Any = torch.float32) -> Question:
    def probe(p: Probe) -> bool:
        can_be_asked = "attn_implementation" in models.loading_options(name, dtype)
        return can_be_asked and p.works(lambda: p.build(name, dtype), ValueError, ImportError)

    return probe


def _moves_logits(p: Probe, options: dict[str, Any], more: dict[str, Any]) -> bool:
    """Tell whether a model with these options changes when it is given more."""

    def logits(**config: Any) -> Any:
        return p.build(**config)(IDS, use_cache=False).logits

    return p.works(
        lambda: _differ(logits(**options), logits(**options | more)), ValueError, RuntimeError
    )


def _has_option(name: str, value: Any) -> Question:
    return lambda p: hasattr(p.config, name) or _moves_logits(p, {}, {name: value})


def _yarn(**parameters: Any) -> dict[str, Any]:
    block = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    return {"head_dim": 8, "rope_scaling": block | parameters}


def _has_named_rope_types(p: Probe) -> bool:
    factors = {"short_factor": [2.0] * 4, "long_factor": [2.0] * 4}
    scalings = (_yarn(rope_type=kind, **factors) for kind in ("yarn", "longrope"))
    return p.offers("option rope_parameters") or any(_moves_logits(p, {}, s) for s in scalings)


def _yarn_takes(**parameters: Any) -> Question:
    return _in_the_library(lambda p: _moves_logits(p, _yarn(), _yarn(**parameters)))


def _hides_the_future(p: Probe, attention: str, *, additive: bool) -> bool:
    """Tell whether a causal 4D mask in this form gives the logits that no mask gives."""
    if _exports("masking_utils", "create_causal_mask"):
        return additive
    model = p.build(attention)
    mask = models.four_d_mask(model, torch.ones(1, 4, 4).tril().bool(), 4, additive=additive)
    positions = {"position_ids": torch.arange(4)[None]} if p.offers("position_ids") else {}
    unmasked = model(IDS, use_cache=False).logits
    return p.works(
        lambda: not _differ(model(IDS, attention_mask=mask, **positions).logits, unmasked),
        *REFUSALS,
        RuntimeError,
    )


def _takes_4d_masks(p: Probe) -> bool:
    forms = (_hides_the_future(p, "eager", additive=form) for form in (True, False))
    return p.offers("dynamic cache") and any(forms)


def _keeps_documents_apart(p: Probe) -> bool:
    def logits(**mask: Any) -> Any:
        return p.model(
            IDS, position_ids=torch.tensor([[0, 1, 0, 1]]), use_cache=False, **mask
        ).logits

    return _exports("masking_utils", "find_packed_sequence_indices") or p.works(
        lambda: _differ(logits(), logits(attention_mask=torch.ones_like(IDS)))
    )


def _moves_loss(name: str, value: Any) -> Question:
    def probe(p: Probe) -> bool:
        def loss(**more: Any) -> Any:
            return p.model(IDS, labels=IDS, use_cache=False, **more).loss

        function = getattr(p.model, "loss_function", loss)
        declared = name in inspect.signature(function).parameters
        return declared or p.works(lambda: _differ(loss(), loss(**{name: value})), TypeError)

    def can_be_given(p: Probe) -> bool:
        parameters = inspect.signature(p.model_class.forward).parameters.values()
        return any(one.name == name or one.kind == one.VAR_KEYWORD for one in parameters)

    return lambda p: can_be_given(p) and _in_the_library(probe)(p)


def _takes_cache_objects(p: Probe) -> bool:
    return hasattr(transformers, "DynamicCache") and (
        isinstance(p.filled(None), transformers.DynamicCache)
        or p.works(lambda: p.filled(caches.dynamic_cache()), *REFUSALS, KeyError)
    )


def _generates_with(p: Probe, cache_name: str) -> bool:
    """Tell whether `generate` takes this name, and then makes some other cache than its usual."""

    def changes_the_cache() -> bool:
        made = p.generated(cache_implementation=cache_name).get("past_key_values")
        return not isinstance(made, tuple | transformers.DynamicCache)

    return p.offers("setting cache_implementation") and p.works(changes_the_cache, ValueError)


def _declares_a_static_cache(p: Probe) -> bool:
    flags = ("_can_compile_fullgraph", "_supports_static_cache")
    return any(getattr(p.model_class, flag, False) for flag in flags)


def _takes_a_static_cache(p: Probe) -> bool:
    """The first releases to have one kept it inside the layers, where no caller could pass it."""
    if not p.offers("static cache by name"):
        return False
    return p.generated(cache_implementation="static").get("past_key_values") is not None


def _takes_a_sliding_cache(p: Probe) -> bool:
    def gives_the_same_logits() -> bool:
        model = p.build(use_sliding_window=True)
        cache = caches.static_cache(model, 1, 6, sliding=True)
        return not _differ(models.feed(model, cache, 0, input_ids=IDS).logits, p.logits)

    by_name = p.offers("static cache") and _generates_with(p, "sliding_window")
    return by_name or p.works(gives_the_same_logits, *REFUSALS, RuntimeError, KeyError)


def _crops(p: Probe, cache: Any, amount: int, model: Any = None) -> bool:
    filled = p.filled(cache, model)
    return p.works(lambda: filled.crop(amount), *REFUSALS, RuntimeError)


def _crops_past_a_window(p: Probe) -> bool:
    model = p.build(sliding_window=2, use_sliding_window=True)
    cache = caches.dynamic_cache(model.config)
    cache.activate_past_recording()
    return _crops(p, cache, -1, model)


def _rebuilds(p: Probe) -> bool:
    cache = p.filled(caches.dynamic_cache())
    return p.works(lambda: len(caches.rebuilt(cache)) > 0)


def _cache_has(kind: str, method: str) -> bool:
    return hasattr(getattr(transformers, kind, None), method)


def _dynamic_cache_takes(argument: str) -> bool:
    cache_class = getattr(transformers, "DynamicCache", object)
    return argument in inspect.signature(cache_class.__init__).parameters


def _keeps_logits(p: Probe, keep: Any) -> bool:
    return p.works(lambda: p.model(IDS, logits_to_keep=keep).logits.shape[1] == 1)


PROBES: dict[str, Question] = {
    # Only a plug-in, or an architecture by its design, does without these.
    **dict.fromkeys(
        [
            "eager attention",
            "default attention",
            "keyword arguments",
            "a readable cache",
            "saving",
            *("causality", "padding", "left padding", "embeddings", "shifted labels"),
            *("beam search", "chunked prefill", "generating with a cache"),
        ],
        lambda _: True,
    ),
    "the family": lambda p: p.model_class,
    "generate": lambda p: p.has_reference or p.model_class.can_generate(),
    "default cache": lambda p: (
        p.has_reference
        or architectures.step(p.model, None, 0, input_ids=IDS, use_cache=True).past_key_values
        is not None
    ),
    "guessing ahead": lambda p: p.works(
        lambda: p.generated(prompt_lookup_num_tokens=1), ValueError
    ),
    "checkpointing": lambda p: p.has_reference or p.model_class.supports_gradient_checkpointing,
    "switching attention": lambda p: (
        hasattr(p.model_class, "set_attn_implementation") and p.offers("sdpa attention")
    ),
    "switching experts": lambda p: (
        getattr(p.model.config, "_experts_implementation", "eager") not in {"eager", None}
    ),
    "resizing": lambda p: p.works(p.model.get_input_embeddings, NotImplementedError),
    "sdpa attention": _takes_attention("sdpa"),
    "flex_attention attention": _takes_attention("flex_attention"),
    "flash_attention_2 attention": lambda p: (
        _takes_attention("flash_attention_2", torch.bfloat16)(p)
        and transformers.utils.is_flash_attn_2_available()
    ),
    "position_ids": lambda p: (
        p.declares("position_ids")
        or p.works(
            lambda: _differ(p.model(IDS, position_ids=IDS, use_cache=False).logits, p.logits),
            *REFUSALS,
            RuntimeError,
        )
    ),
    "logits_to_keep": lambda p: (
        p.declares("num_logits_to_keep") or p.offers("logits_to_keep by index")
    ),
    "logits_to_keep by index": lambda p: (
        p.declares("logits_to_keep") or _keeps_logits(p, torch.tensor([1]))
    ),
    "4D masks": _takes_4d_masks,
    "additive 4D masks under eager": lambda p: _hides_the_future(p, "eager", additive=True),
    "additive 4D masks under sdpa": lambda p: _hides_the_future(p, "sdpa", additive=True),
    "packed documents": _in_the_library(_keeps_documents_apart),
    # Config options that are not simply attributes of the default config.
    "option rope_theta": _has_option("rope_theta", 30.0),
    "option rope_scaling": _has_option("rope_scaling", {"type": "linear", "factor": 4.0}),
    "option partial_rotary_factor": _has_option("partial_rotary_factor", 0.5),
    "option rope_local_base_freq": lambda _: True,
    "option sliding_window_pattern": lambda _: True,
    "option head_dim": _has_option("head_dim", 4),
    "option original_max_position_embeddings": lambda p: p.offers("RoPE types by name"),
    "RoPE types by name": _has_named_rope_types,
    "YaRN's mscale": _yarn_takes(mscale=1.5, mscale_all_dim=0.4),
    "YaRN's truncate": _yarn_takes(truncate=False),
    # Caches.
    "legacy cache": lambda p: p.works(lambda: p.filled(caches.as_tuples(p.filled(None)))),
    "dynamic cache": _takes_cache_objects,
    "trimmed cache": lambda _: _dynamic_cache_takes("config"),
    "offloaded cache": lambda p: (
        p.offers("dynamic cache")
        and (_dynamic_cache_takes("offloading") or hasattr(transformers, "OffloadedCache"))
    ),
    "static cache": _takes_a_static_cache,
    "static cache by name": lambda p: (
        (p.has_reference or _declares_a_static_cache(p)) and _generates_with(p, "static")
    ),
    "sliding cache": _takes_a_sliding_cache,
    "sliding cache by name": lambda p: p.offers("sliding cache"),
    "sliding cache for mixed layers": lambda p: p.offers("option layer_types"),
    "sink cache": lambda p: p.offers("dynamic cache") and p.works(lambda: caches.sink_cache(8, 2)),
    "a stated capacity": lambda _: _cache_has("StaticCache", "get_max_length"),
    "crop": lambda _: _cache_has("DynamicCache", "crop"),
    "crop to a length": lambda p: (
        p.offers("dynamic cache") and _crops(p, caches.dynamic_cache(), 2)
    ),
    "static crop": lambda p: (
        p.offers("static cache") and _crops(p, caches.static_cache(p.model, 1, 6), -1)
    ),
    "crop past a window": lambda p: (
        _cache_has("DynamicCache", "activate_past_recording") and _crops_past_a_window(p)
    ),
    "dynamic reset": lambda _: _cache_has("DynamicCache", "reset"),
    "select": lambda _: _cache_has("DynamicCache", "batch_select_indices"),
    "repeat": lambda _: _cache_has("DynamicCache", "batch_repeat_interleave"),
    "split": lambda _: _cache_has("DynamicCache", "batch_split"),
    "legacy": lambda _: _cache_has("DynamicCache", "to_legacy_cache"),
    "rebuild": lambda p: p.offers("dynamic cache") and _rebuilds(p),
    # Generation.
    "contrastive search": lambda p: p.works(
        lambda: p.generated(penalty_alpha=0.5, top_k=2), ValueError, OSError
    ),
    "setting prompt_lookup_num_tokens": lambda p: hasattr(
        transformers.GenerationConfig(), "prompt_lookup_num_tokens"
    ),
    "a cache from generate": lambda p: hasattr(p.generated(), "past_key_values"),
    "sequence_bias as a list": lambda p: p.works(
        lambda: transformers.SequenceBiasLogitsProcessor([[[1], 1.0]])
    ),
    "continuous batching": lambda p: (
        hasattr(transformers, "ContinuousBatchingConfig")
        and p.model_class._supports_attention_backend
    ),
    "a seed for continuous batching": lambda p: (
        p.offers("continuous batching") and hasattr(transformers.ContinuousBatchingConfig, "seed")
    ),
    # Training.
    "Trainer": lambda _: transformers.utils.is_accelerate_available(),
    "a Trainer's own loss": lambda _: (
        "compute_loss_func" in inspect.signature(transformers.Trainer).parameters
    ),
    "num_items_in_batch": _moves_loss("num_items_in_batch", 23),
    "shift_labels": _moves_loss("shift_labels", IDS),
    "a choice of checkpointing": lambda p: (
        len(inspect.signature(p.model_class.gradient_checkpointing_enable).parameters) > 1
    ),
}
