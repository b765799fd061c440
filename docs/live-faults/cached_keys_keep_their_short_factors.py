# Written by tconform.
# Under LongRoPE, cached keys keep their short factors once the sequence is long.
# Trigger: a LongRoPE scaling, and a cache that grows past the original length in a loop of your
# own.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import inspect
import zlib
from unittest import SkipTest

import torch
import transformers

IDS = torch.tensor([[5, 9, 3, 14, 7, 11, 4, 12]])


def require(condition):
    if not condition:
        raise SkipTest("this release or model lacks what the fault needs")


def tiny(config, attention="eager", seed=0, dtype=torch.float32, **options):
    """A model whose random weights are large enough for every part to matter."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(config | options))
    return built(config, attention, seed, dtype)


def built(config, attention="eager", seed=0, dtype=torch.float32):
    asked = {"attn_implementation": attention} if hasattr(config, "_attn_implementation") else {}
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, torch_dtype=dtype, **asked)
    learnt = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    model.requires_grad_(False)
    for name, weight in learnt:
        random = torch.Generator().manual_seed(seed + zlib.crc32(name.encode()))
        noise = torch.randn(weight.shape, generator=random)
        is_matrix = noise.squeeze().dim() > 1
        weight.copy_(noise / noise.shape[-1] ** 0.5 if is_matrix else weight + noise / 4)
    return model.eval()


def rotary(config, **options):
    require(config["model_type"] != "opt")
    return tiny(config, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def differ(one, other):
    return not torch.allclose(one, other, atol=1e-5)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def feed(model, cache, start, stop, ids=IDS, **inputs):
    """Run some of the tokens on top of a cache."""
    parameters = inspect.signature(model.forward).parameters
    if "cache_position" in parameters:
        inputs["cache_position"] = torch.arange(start, stop)
    inputs = {"use_cache": True} | inputs
    return model(input_ids=ids[:, start:stop], past_key_values=cache, **inputs)


def scaled(config, kind, trained_length=64, options=None, **parameters):
    """A model with this scaling. Both names of its kind are given, as published configs do."""
    block = {"type": kind, "factor": 4.0} | parameters
    knows_names = hasattr(transformers, "ROPE_INIT_FUNCTIONS")
    require(knows_names or kind not in {"yarn", "longrope"})
    block |= {"rope_type": kind} if knows_names else {}
    options = {"head_dim": 8} | (options or {})
    if config["model_type"] == "gemma3_text":  # which scales only the layers with no window
        options["layer_types"] = ["full_attention"] * 2
    options |= {"rope_scaling": block} if kind else {}
    return rotary(config, max_position_embeddings=trained_length, **options)


def obeying(config, kind, trained_length=64, options=None, **parameters):
    """The same, in a release in which the scaling has an effect."""
    model, long = scaled(config, kind, trained_length, options, **parameters), IDS.repeat(1, 2)
    unscaled = scaled(config, None, trained_length, options)
    require(differ(logits(copy.deepcopy(model), long), logits(unscaled, long)))
    return model


def longrope(short=2.0, long=5.0, planes=4):
    return {"short_factor": [short] * planes, "long_factor": [long] * planes}


def cached_keys_keep_their_short_factors(config, length=8):
    top = {"original_max_position_embeddings": 6}
    model = obeying(config, "longrope", 24, top, attention_factor=1.0, **top, **longrope())
    cache, ids = model(IDS[:, :4], use_cache=True).past_key_values, IDS[:, :length]
    assert_same(feed(model, cache, 4, length).logits, logits(model, ids)[:, 4:])


cached_keys_keep_their_short_factors(
    {
        "model_type": "llama",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
    }
)
