# Written by tconform.
# xLSTM ignores logits_to_keep.
# Trigger: logits_to_keep.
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


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def logits_to_keep_is_ignored(config):
    assert logits(tiny(config), logits_to_keep=1).shape[1] == 1


logits_to_keep_is_ignored(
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
