# Written by tconform, from rope/earlier_calls_leave_no_trace[llama-dynamic]
#
# Should hold: A pass without a cache is a function of its input: what came before does not
# matter.
#
# Model: Llama with 1 layer, 2 heads, eager attention, rope_scaling={"type": "dynamic", "factor":
# 2.0}, max_position_embeddings=5.
# Input: 1 row of 5 tokens.
# Run with: earlier lengths [11].
#
# On 5.27.1: again, against the first time is 2.1821, should be 2.2172 at [0, 3, 16]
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
    max_position_embeddings=5,
    pad_token_id=None,
    intermediate_size=14,
    rope_scaling={"type": "dynamic", "factor": 2.0},
)
model = build_model(config, seed=0, attention="eager", dtype=torch.float32)
output = model(input_ids=torch.tensor([[13, 14, 2, 9, 17]]))
output2 = model(input_ids=torch.tensor([[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]]))
output3 = model(input_ids=torch.tensor([[13, 14, 2, 9, 17]]))

actual = output3.logits[0, 3]
expected = output.logits[0, 3]
torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0.00027)
