# Written by tconform.
# xLSTM's cache has the wrong size for some values of qk_dim_factor and v_dim_factor.
# Trigger: a factor for which the width of keys or values is no multiple of 64.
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


def cache_has_the_wrong_size(config, factor=0.75):
    tiny(config, qk_dim_factor=factor)(IDS, use_cache=True)


cache_has_the_wrong_size(
    {
        "model_type": "xlstm",
        "vocab_size": 64,
        "hidden_size": 128,
        "num_heads": 4,
        "chunk_size": 4,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "num_hidden_layers": 2,
        "embedding_dim": 128,
        "num_blocks": 2,
    }
)
