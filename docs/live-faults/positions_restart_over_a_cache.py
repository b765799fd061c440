# Written by tconform.
# Bamba counts positions from 0 again when it continues from a cache.
# Trigger: a loop of your own over a cache, with no position_ids.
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


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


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


def positions_restart_over_a_cache(config, gives_positions=False):
    model = tiny(config)
    cache = model(IDS[:, :7], use_cache=True).past_key_values
    require(cache is not None)
    position = torch.tensor([[7]]) if gives_positions else None
    assert_same(feed(model, cache, 7, 8, position_ids=position).logits, logits(model)[:, 7:])


positions_restart_over_a_cache(
    {
        "model_type": "bamba",
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "max_position_embeddings": 64,
        "mamba_n_heads": 4,
        "mamba_n_groups": 1,
        "mamba_d_state": 8,
        "mamba_chunk_size": 4,
        "num_hidden_layers": 2,
        "attn_layer_indices": [1],
    }
)
