# Written by tconform.
# Reformer raises when it is fed several tokens on top of a cache.
# Trigger: several new tokens on top of a cache, with a mask.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import inspect
import zlib

import torch
import transformers

IDS = torch.tensor([[5, 9, 3, 14, 7, 11, 4, 12]])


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


def mask_of(ids):
    return (ids != 0).long()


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


def a_chunk_raises_over_a_cache(config, cut=5):
    in_pieces(tiny(config), cut, mask=mask_of(IDS))


a_chunk_raises_over_a_cache(
    {
        "model_type": "reformer",
        "attention_head_size": 8,
        "eos_token_id": 63,
        "feed_forward_size": 48,
        "hidden_dropout_prob": 0.0,
        "hidden_size": 32,
        "local_attention_probs_dropout_prob": 0.0,
        "local_attn_chunk_length": 4,
        "lsh_attn_chunk_length": 4,
        "max_position_embeddings": 64,
        "num_attention_heads": 4,
        "vocab_size": 64,
        "pad_token_id": 0,
        "is_decoder": True,
        "axial_pos_embds_dim": [16, 16],
        "axial_pos_shape": [8, 8],
        "attn_layers": ["local", "local"],
    }
)
