# Written by tconform, from cache/overflow_raises_or_stays_right[mistral]
#
# Should hold: A static cache that is fed more than it can hold raises, or still gives the right
# logits. Its documented capacity is `max_cache_len`; nothing allows it to forget in silence.
#
# Model: Mistral with 1 layer, 2 heads, eager attention, sliding_window=4.
# Input: 1 row of 4 tokens.
# Run with: cache static, cuts [1, 2, 3], capacity 3.
#
# On 5.27.1: tokens 3 to 4, past capacity: logits is -0.61316, should be 1.447 at [0, 0, 18]
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import inspect
import zlib

import torch
import transformers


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


def static_cache(model, batch, capacity, sliding=False):
    """A cache of fixed size. Older releases have classes of their own for sliding windows."""
    kind = transformers.StaticCache
    if sliding and "config" not in inspect.signature(transformers.DynamicCache).parameters:
        mixed = len(set(getattr(model.config, "layer_types", None) or [])) > 1
        caches = transformers.cache_utils
        kind = caches.HybridCache if mixed else caches.SlidingWindowCache
    size = {"max_batch_size": batch, "max_cache_len": capacity}
    return kind(config=model.config, device=model.device, dtype=model.dtype, **size)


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


torch.set_grad_enabled(False)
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
    sliding_window=4,
)
model = build_model(config, seed=0, attention="eager", dtype=torch.float32)
cache = static_cache(model, 1, 3)
output = feed(model, cache, input_ids=torch.tensor([[13]]), use_cache=True, start=0)
output2 = feed(model, cache, input_ids=torch.tensor([[14]]), use_cache=True, start=1)
output3 = feed(model, cache, input_ids=torch.tensor([[2]]), use_cache=True, start=2)
try:
    output4 = feed(model, cache, input_ids=torch.tensor([[9]]), use_cache=True, start=3)
except (
    IndexError,
    RuntimeError,
    ValueError,
) as refusal:
    if any(text in str(refusal) for text in ["out of bounds", "size", "length"]):
        raise SystemExit(0) from None  # refusing is fine
    raise

actual = output4.logits[0, 0]
expected = torch.tensor(
    [
        -1.057818,
        -0.049632,
        1.592938,
        0.697774,
        -0.136057,
        2.204808,
        -0.496765,
        0.6017,
        -0.533618,
        -1.049076,
        -1.654428,
        1.51664,
        -0.142658,
        -0.579776,
        -0.678332,
        0.85171,
        2.217186,
        1.425493,
        1.446996,
    ],
)
torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0.00022)
