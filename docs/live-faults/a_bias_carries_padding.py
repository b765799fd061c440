# Written by tconform.
# The bias of a projection or a convolution carries left padding into a recurrent state.
# Trigger: left padding, in a config that switches such a bias on.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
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


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def left_padded(ids, count):
    return torch.nn.functional.pad(ids, (count, 0))


def mask_of(ids):
    return (ids != 0).long()


def with_options(config, **options):
    """Set those of the options that the architecture has, in the part of it that reads text."""
    text = config.get("text_config", config)
    known = {name: value for name, value in options.items() if has_option(text, name)}
    require(known)
    return config | ({"text_config": text | known} if "text_config" in config else known)


def assert_ignores_padding(model, padding):
    ids = left_padded(IDS, padding)
    model.get_input_embeddings().weight[0] = 0  # so that only the fault can carry it
    assert_same(logits(model, ids, attention_mask=mask_of(ids))[:, padding:], logits(model))


def a_bias_carries_padding(config, is_biased=True):
    names = ["use_bias", "conv_bias", "mamba_proj_bias", "add_bias_linear", "attention_bias"]
    biases = dict.fromkeys([*names, "projectors_bias"], is_biased)
    assert_ignores_padding(tiny(with_options(config, **biases)), 2)


a_bias_carries_padding(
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
