# Written by tconform.
# In training mode, Reformer takes only the lengths that its config was made for.
# Trigger: training at another length than the product of axial_pos_shape.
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


def training_takes_one_length(config):
    logits(tiny(config).train(), IDS[:, :7])


training_takes_one_length(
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
