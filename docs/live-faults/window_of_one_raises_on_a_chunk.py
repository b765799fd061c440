# Written by tconform.
# With a window of one token, several tokens on top of a cache raise.
# Trigger: sliding_window=1 with the default cache.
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


def has_option(config, name):
    return hasattr(transformers.AutoConfig.for_model(**copy.deepcopy(config)), name)


def windowed(config, window, **options):
    """A model whose first layer has a sliding window."""
    require(has_option(config, "sliding_window"))
    switches = {"sliding_window": window, "use_sliding_window": True, "max_window_layers": 0}
    return tiny(config, **switches | options)


def feed(model, cache, start, stop, ids=IDS, **inputs):
    """Run some of the tokens on top of a cache."""
    parameters = inspect.signature(model.forward).parameters
    if "cache_position" in parameters:
        inputs["cache_position"] = torch.arange(start, stop)
    inputs = {"use_cache": True} | inputs
    return model(input_ids=ids[:, start:stop], past_key_values=cache, **inputs)


def window_of_one_raises_on_a_chunk(config, window=1):
    model = windowed(config, window)
    feed(model, model(IDS[:, :5], use_cache=True).past_key_values, 5, 8)


window_of_one_raises_on_a_chunk(
    {
        "model_type": "mistral",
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
