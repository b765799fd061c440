"""Make, read and rework caches."""

import copy
import inspect
import pickle
from typing import Any

import torch
import transformers


def dynamic_cache(config: Any = None) -> Any:
    return transformers.DynamicCache(config=config) if config else transformers.DynamicCache()


def offloaded_cache() -> Any:
    if "offloading" in inspect.signature(transformers.DynamicCache).parameters:
        return transformers.DynamicCache(offloading=True)
    return transformers.OffloadedCache()


def layers_on_cpu(cache: Any) -> int:
    return sum(stored(cache, layer, 1, 1)["keys"].is_cpu for layer in range(len(cache)))


def sink_cache(capacity: int, sinks: int) -> Any:
    return transformers.SinkCache(window_length=capacity, num_sink_tokens=sinks)


def static_cache(model: Any, batch: int, capacity: int, sliding: bool = False) -> Any:
    """A cache of fixed size. Older releases have classes of their own for sliding windows."""
    kind = transformers.StaticCache
    if sliding and "config" not in inspect.signature(transformers.DynamicCache).parameters:
        mixed = len(set(getattr(model.config, "layer_types", None) or [])) > 1
        caches = transformers.cache_utils
        kind = caches.HybridCache if mixed else caches.SlidingWindowCache
    size = {"max_batch_size": batch, "max_cache_len": capacity}
    return kind(config=model.config, device=model.device, dtype=model.dtype, **size)


def as_tuples(cache: Any) -> Any:
    return cache if isinstance(cache, tuple) else cache.to_legacy_cache()


def through_tuples(cache: Any) -> Any:
    return transformers.DynamicCache.from_legacy_cache(cache.to_legacy_cache())


def rebuilt(cache: Any, **options: Any) -> Any:
    """A new cache from what iterating over this one gives, as DataParallel makes it."""
    return transformers.DynamicCache(list(cache), **options)


def split_and_merged(model: Any, cache: Any, batch: int, rows_each: int) -> Any:
    wants_layers = "num_hidden_layers" in inspect.signature(cache.batch_split).parameters
    extra = {"num_hidden_layers": model.config.num_hidden_layers} if wants_layers else {}
    return type(cache).from_batch_splits(cache.batch_split(batch, rows_each, **extra), **extra)


def copied(cache: Any) -> Any:
    return copy.deepcopy(cache)


def cached_length(cache: Any) -> int:
    return int(cache[0][0].shape[2] if isinstance(cache, tuple) else cache.get_seq_length())


def stored(cache: Any, layer: int, seen: int, newest: int) -> dict[str, Any]:
    """The newest keys and values of one layer, as [row, token, head, feature]."""
    if isinstance(cache, tuple):
        keys, values = cache[layer]
    elif hasattr(cache, "layers"):
        keys, values = cache.layers[layer].keys, cache.layers[layer].values
    elif layer < len(cache.key_cache):
        keys, values = cache.key_cache[layer], cache.value_cache[layer]
    else:  # the model never filled it
        keys = values = torch.empty(0, 0, 0, 0)
    states = {"keys": keys, "values": values}
    return {name: x[:, :, :seen][:, :, -newest:].transpose(1, 2) for name, x in states.items()}


def lengths_of(cache: Any, layers: int) -> list[Any]:
    return [torch.as_tensor(cache.get_seq_length(layer)).tolist() for layer in range(layers)]


def claims_of(cache: Any) -> dict[str, Any]:
    """What else a cache says of itself."""
    names = ("is_sliding", "is_compileable", "is_initialized")
    limit = getattr(cache, "get_max_length", None) or cache.get_max_cache_shape
    return {
        "layers": len(cache),
        "flags": [getattr(cache, name) for name in names],
        "limits": [limit(), limit(0), limit(9)],
    }


def copied_by(cache: Any, way: str) -> Any:
    return copy.deepcopy(cache) if way == "deepcopy" else pickle.loads(pickle.dumps(cache))
