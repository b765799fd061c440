# Written by tconform, from cache/operations_keep_it_right[mistral-dynamic]
#
# Should hold: After any crops, resets, reorderings, selections, copies and round trips, a cache
# behaves as one that was fed the remaining tokens: same logits, keys, values and length. Promised
# by the docstrings of the cache classes.
#
# Model: Mistral with 1 layer, 2 heads, eager attention, tie_word_embeddings=true,
# rope_theta=30.0, sliding_window=3.
# Input: 2 rows of 5 tokens, mask [[1, 1, 1, 1, 1], [1, 1, 1, 1, 1]].
# Run with: cache dynamic, capacity 8, operations (rebuild, with config on; then feed, tokens
# [[17], [3]]; then rebuild; then feed, tokens [[13], [14]]; then feed, tokens [[13], [14]]).
#
# On 5.27.1: step 4, feed: logits is 0.71163, should be 2.4724 at [0, 0, 3]
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import inspect
import zlib

import torch
import transformers


def stored(cache, layer, seen, newest):
    """The newest keys and values of one layer, as [row, token, head, feature]."""
    if isinstance(cache, tuple):
        keys, values = cache[layer]
    elif hasattr(cache, "layers"):
        keys, values = (cache.layers[layer].keys, cache.layers[layer].values)
    elif layer < len(cache.key_cache):
        keys, values = (cache.key_cache[layer], cache.value_cache[layer])
    else:
        keys = values = torch.empty(0, 0, 0, 0)
    states = {"keys": keys, "values": values}
    return {name: x[:, :, :seen][:, :, -newest:].transpose(1, 2) for name, x in states.items()}


def rebuilt(cache, **options):
    """A new cache from what iterating over this one gives, as DataParallel makes it."""
    return transformers.DynamicCache(list(cache), **options)


def cache_keyword(model):
    return "cache" if accepts(model, "cache") else "past_key_values"


def causal_lm(model):
    """The model itself, inside whatever wraps it."""
    return next((m for m in model.modules() if "lm_head" in dict(m.named_children())), model)


def accepts(model, argument):
    return argument in inspect.signature(causal_lm(model).forward).parameters


def feed(model, cache, start=None, keyword="", **inputs):
    """Run the model on top of a cache. Some releases must be told which slots to write."""
    if start is not None and accepts(model, "cache_position"):
        count = inputs["input_ids" if "input_ids" in inputs else "inputs_embeds"].shape[1]
        inputs["cache_position"] = torch.arange(start, start + count, device=model.device)
    return model(**{keyword or cache_keyword(model): cache}, **inputs)


def seeded_weight(name, shape, seed, gains=()):
    """Random weights, large enough that attention, norms and biases all matter."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    weight = torch.randn(tuple(shape), generator=generator, dtype=torch.float32, device="cpu")
    if len(shape) == 1:
        weight = 0.3 * weight + name.endswith("weight")
    elif "embed" in name:
        weight *= 0.4
    else:
        weight *= (
            1.5 if any(part in name for part in ("q_proj", "k_proj", "qkv")) else 1.0
        ) / shape[-1] ** 0.5
    for part, gain in gains:
        if part in name:
            weight *= gain
    return weight


def as_in_checkpoints(tensors):
    """Name the tensors as a checkpoint does. From 5.0, a model keeps its experts stacked."""
    named = {}
    for name, tensor in dict(tensors).items():
        layer, stacked, part = name.partition(".mlp.experts.")
        if not stacked:
            named[name.replace(".mlp.gate.", ".block_sparse_moe.gate.")] = tensor
        for number, expert in enumerate(tensor if stacked else []):
            gate, up = expert.chunk(2)
            pieces = [("w1", gate), ("w3", up)] if "gate" in part else [("w2", expert)]
            named |= {f"{layer}.block_sparse_moe.experts.{number}.{w}.weight": x for w, x in pieces}
    return named


@functools.cache
def loading_options(attention, dtype):
    """Say which attention and dtype are wanted, as this release spells it."""
    config = transformers.PretrainedConfig()
    options = {"dtype" if hasattr(config, "dtype") else "torch_dtype": dtype}
    if attention != "default" and hasattr(config, "_attn_implementation"):
        options["attn_implementation"] = attention
    return options


def build_model(config, seed, attention, dtype, gains=(), device="cpu"):
    """A tiny random model whose weights are the same on every release."""
    options = loading_options(attention, dtype)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for name, parameter in as_in_checkpoints(model.named_parameters()).items():
        parameter.data.copy_(seeded_weight(name, parameter.shape, seed, gains))
    return model.eval() if device == "cpu" else model.to(device).eval()


def new_config(family, **options):
    return transformers.AutoConfig.for_model(family, **options)


def dynamic_cache(config=None):
    return transformers.DynamicCache(config=config) if config else transformers.DynamicCache()


torch.set_grad_enabled(False)
cache = dynamic_cache()
config = new_config(
    "mistral",
    bos_token_id=None,
    eos_token_id=None,
    vocab_size=19,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    intermediate_size=14,
    num_key_value_heads=2,
    tie_word_embeddings=True,
    rope_theta=30.0,
    sliding_window=3,
)
model = build_model(config, seed=40, attention="eager", dtype=torch.float32)
output = feed(
    model,
    cache,
    input_ids=torch.tensor([[9, 5, 4, 17, 15], [15, 16, 1, 4, 17]]),
    attention_mask=torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 1, 1]]),
    use_cache=True,
)
cache2 = rebuilt(output.past_key_values, config=model.config)
output2 = feed(
    model,
    cache2,
    input_ids=torch.tensor([[17], [3]]),
    attention_mask=torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1]]),
    use_cache=True,
)
held = stored(output2.past_key_values, 0, 6, 2)
cache3 = rebuilt(output2.past_key_values)
output3 = feed(
    model,
    cache3,
    input_ids=torch.tensor([[13], [14]]),
    attention_mask=torch.tensor([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1]]),
    use_cache=True,
)

actual = output3.logits[0, 0]
expected = torch.tensor(
    [
        2.512359,
        0.003923,
        1.959241,
        2.472408,
        -0.195124,
        -0.055942,
        -0.690957,
        -2.114687,
        -0.904937,
        2.049368,
        0.354493,
        -0.072414,
        -1.797032,
        0.541813,
        -0.682435,
        2.803497,
        1.032413,
        1.340657,
        1.687204,
    ],
)
torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0.00028)
