# Written by tconform, from generate/decoding_equals_the_reference[llama-beam]
#
# Should hold: Each mode gives the scores and tokens that its paper defines, whatever the cache,
# padding, processors, stop tokens and earlier calls. Assistants, prompt lookup and chunked
# prefill give those of greedy decoding. Nothing is compared past a near tie. Promised by
# transformers' generation strategies guide and `GenerationConfig`.
#
# Model: Llama with 1 layer, 2 heads, eager attention, attention_dropout=0.3,
# rope_scaling={"type": "linear", "factor": 4.0}.
# Input: 2 rows of 7 tokens, mask [[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1]].
# Run with: max new tokens 5, pad token id 0, eos token id [1], exponential decay length penalty
# [0, 1.5], num beams 2, length penalty 1.0, early stopping on.
#
# On 5.27.1: row 1: padding is [1], should be [0]
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import inspect
import zlib

import torch
import transformers


def causal_lm(model):
    """The model itself, inside whatever wraps it."""
    return next((m for m in model.modules() if "lm_head" in dict(m.named_children())), model)


def accepts(model, argument):
    return argument in inspect.signature(causal_lm(model).forward).parameters


def cache_keyword(model):
    return "cache" if accepts(model, "cache") else "past_key_values"


def generate(model, seed=None, cache=None, **options):
    if seed is not None:
        torch.manual_seed(seed)
    if cache is not None:
        options[cache_keyword(model)] = cache
    return model.generate(**options)


def watch(model):
    """A list that gains the number of tokens of each pass through the first layer."""
    lengths: list[int] = []
    module = next(
        (module for name, module in model.named_modules() if name.endswith(("q_proj", "qkv_proj")))
    )
    module.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    return lengths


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
    vocab_size=11,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    attention_dropout=0.3,
    intermediate_size=14,
    rope_scaling={"type": "linear", "factor": 4.0},
)
model = build_model(config, seed=31, attention="eager", dtype=torch.float32)
passes = watch(model)
output = generate(
    model,
    input_ids=torch.tensor([[7, 7, 1, 5, 9, 8, 7], [5, 8, 6, 4, 9, 3, 5]]),
    attention_mask=torch.tensor([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1]]),
    max_new_tokens=5,
    pad_token_id=0,
    eos_token_id=1,
    exponential_decay_length_penalty=(0, 1.5),
    num_beams=2,
    length_penalty=1.0,
    early_stopping=True,
    output_logits=True,
    return_dict_in_generate=True,
    output_scores=True,
)

actual = torch.as_tensor(output.sequences[1, 9:]).tolist()
expected = [0]
assert actual == expected, actual
