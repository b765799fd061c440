# Written by tconform, from checkpoint/a_late_option_changes_only_itself[llama-attribute]
#
# Should hold: An option means the same, and leaves the others alone, whether it comes as an
# argument of `from_pretrained`, an edit of a saved `config.json`, an attribute set before
# building, or a value that another config was given before.
#
# Model: Llama with 1 layer, 2 heads, eager attention, hidden_act="gelu", rms_norm_eps=0.03,
# rope_theta=30.0, rope_scaling={"type": "linear", "factor": 2.0}.
# Input: 1 row of 8 tokens.
# Run with: option rope_scaling, route attribute.
#
# On 5.27.1: the case as a whole ends with TypeError: unsupported operand type(s) for ** or pow():
# 'NoneType' and 'Tensor'
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import zlib

import torch
import transformers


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
    "llama",
    bos_token_id=None,
    eos_token_id=None,
    vocab_size=19,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    intermediate_size=14,
    hidden_act="gelu",
    rms_norm_eps=0.03,
    rope_theta=30.0,
)
config.rope_scaling = {"type": "linear", "factor": 2.0}
build_model(config, seed=0, attention="eager", dtype=torch.float32)
