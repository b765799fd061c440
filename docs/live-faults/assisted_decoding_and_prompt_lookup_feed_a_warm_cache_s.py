# Written by tconform, from generate/decoding_equals_the_reference[llama-assisted]
#
# Should hold: Each mode gives the scores and tokens that its paper defines, whatever the cache,
# padding, processors, stop tokens and earlier calls. Assistants, prompt lookup and chunked
# prefill give those of greedy decoding. Nothing is compared past a near tie. Promised by
# transformers' generation strategies guide and `GenerationConfig`.
#
# Model: Llama with 1 layer, 2 heads, eager attention.
# Input: 1 row of 2 tokens.
# Draft: Llama with 1 layer, 2 heads, eager attention.
# Run with: max new tokens 2, pad token id 0, own cache on, warm 1, draft tokens 1.
#
# On 5.27.1: step 1: scores is -1.1739, should be -1.1702 at [0, 6]
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import inspect
import zlib

import torch
import transformers


def nth(steps, index):
    """One step's tensor, or None if `generate` returned too few."""
    return steps[index] if index < len(steps) else None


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


def configure(model, **settings):
    for name, value in settings.items():
        setattr(model.generation_config, name, value)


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
    vocab_size=7,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    intermediate_size=14,
)
model = build_model(
    config,
    seed=0,
    attention="eager",
    dtype=torch.float32,
    gains=(("v_proj", 0.5),),
)
configure(
    model,
    num_assistant_tokens=1,
    num_assistant_tokens_schedule="constant",
    assistant_confidence_threshold=0.0,
)
config2 = new_config(
    "llama",
    bos_token_id=None,
    eos_token_id=None,
    vocab_size=7,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    intermediate_size=14,
)
model2 = build_model(config2, seed=0, attention="eager", dtype=torch.float32)
output = feed(
    model2,
    None,
    input_ids=torch.tensor([[4]]),
    position_ids=torch.tensor([[0]]),
    use_cache=True,
)
passes = watch(model)
output2 = generate(
    model2,
    input_ids=torch.tensor([[4, 4]]),
    cache=output.past_key_values,
    max_new_tokens=2,
    pad_token_id=0,
    output_logits=True,
    return_dict_in_generate=True,
    output_scores=True,
    assistant_model=model,
)
result = len(output2.scores)
scores = nth(output2.scores, 0)
logits = nth(output2.logits, 0)
scores2 = nth(output2.scores, 1)

actual = scores2[0]
expected = torch.tensor(
    [0.209953, -0.220816, 0.228832, 1.001379, 0.426821, 2.452554, -1.170229],
)
torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0.00025)
