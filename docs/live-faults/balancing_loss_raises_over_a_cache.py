# Written by tconform.
# With output_router_logits, the balancing loss raises on a mask that covers cached tokens.
# Trigger: output_router_logits=True in the config, with a cache and an attention_mask, as in
# generate.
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


def mask_of(ids):
    return (ids != 0).long()


def with_options(config, **options):
    """Set those of the options that the architecture has, in the part of it that reads text."""
    text = config.get("text_config", config)
    known = {name: value for name, value in options.items() if has_option(text, name)}
    require(known)
    return config | ({"text_config": text | known} if "text_config" in config else known)


def in_pieces(model, cut, ids=IDS, mask=None):
    """The logits of the tokens from `cut` on, over a cache of those before."""
    parameters = inspect.signature(model.forward).parameters
    names = ("past_key_values", "cache", "cache_params", "state", "past_buckets_states")
    keyword = next((name for name in names if name in parameters), "past_key_values")
    early, late = (
        ({}, {}) if mask is None else ({"attention_mask": m} for m in (mask[:, :cut], mask))
    )
    if "cache_position" in parameters:
        late["cache_position"] = torch.arange(cut, ids.shape[1])
    cache = getattr(model(input_ids=ids[:, :cut], use_cache=True, **early), keyword)
    return model(input_ids=ids[:, cut:], use_cache=True, **{keyword: cache}, **late).logits


def balancing_loss_raises_over_a_cache(config, asks=True):
    model = tiny(with_options(config, output_router_logits=asks))
    in_pieces(model, 5, mask=mask_of(IDS))


balancing_loss_raises_over_a_cache(
    {
        "model_type": "mixtral",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "num_local_experts": 3,
    }
)
