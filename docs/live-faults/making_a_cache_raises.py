# Written by tconform.
# BLT raises whenever it makes a cache.
# Trigger: use_cache=True.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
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


def making_a_cache_raises(config, use_cache=True):
    tiny(config)(IDS, use_cache=use_cache)


making_a_cache_raises(
    {
        "model_type": "blt",
        "vocab_size": 64,
        "max_position_embeddings": 64,
        "local_attention_window_len": 5,
        "encoder_hash_byte_group_vocab": 64,
        "patcher_config": {
            "vocab_size": 64,
            "hidden_size": 32,
            "num_attention_heads": 4,
            "max_position_embeddings": 64,
            "intermediate_size": 48,
            "sliding_window": 5,
            "num_hidden_layers": 2,
            "model_type": "blt_patcher",
        },
        "encoder_config": {
            "vocab_size": 64,
            "hidden_size_global": 32,
            "hidden_size": 32,
            "num_attention_heads": 4,
            "max_position_embeddings": 64,
            "num_hidden_layers": 2,
            "model_type": "blt_local_encoder",
        },
        "decoder_config": {
            "vocab_size": 64,
            "hidden_size_global": 32,
            "hidden_size": 32,
            "num_attention_heads": 4,
            "max_position_embeddings": 64,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "model_type": "blt_local_decoder",
        },
        "global_config": {
            "hidden_size": 32,
            "num_attention_heads": 4,
            "max_position_embeddings": 64,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "model_type": "blt_global_transformer",
        },
        "use_cache": False,
    }
)
