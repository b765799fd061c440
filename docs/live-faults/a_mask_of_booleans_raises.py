# Written by tconform.
# ProphetNet raises on a mask of booleans.
# Trigger: an attention_mask of booleans.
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


def mask_of(ids):
    return (ids != 0).long()


def a_mask_of_booleans_raises(config, dtype="bool"):
    logits(tiny(config), attention_mask=mask_of(IDS).to(getattr(torch, dtype)))


a_mask_of_booleans_raises(
    {
        "model_type": "prophetnet",
        "activation_dropout": 0.0,
        "vocab_size": 64,
        "hidden_size": 32,
        "encoder_ffn_dim": 48,
        "num_encoder_attention_heads": 4,
        "decoder_ffn_dim": 48,
        "num_decoder_attention_heads": 4,
        "attention_dropout": 0.0,
        "dropout": 0.0,
        "max_position_embeddings": 64,
        "decoder_start_token_id": 63,
        "pad_token_id": 0,
        "bos_token_id": 62,
        "eos_token_id": 61,
        "num_encoder_layers": 2,
        "num_decoder_layers": 2,
    }
)
