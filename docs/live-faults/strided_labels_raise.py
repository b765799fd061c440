# Written by tconform.
# Labels that are not contiguous raise.
# Trigger: labels that are not contiguous.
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


ROWS = torch.cat([IDS, IDS.flip(1)])


def strided_labels_raise(config, is_contiguous=False):
    logits(tiny(config), ROWS, labels=ROWS if is_contiguous else ROWS.T.contiguous().T)


strided_labels_raise(
    {
        "model_type": "bart",
        "vocab_size": 64,
        "max_position_embeddings": 64,
        "encoder_ffn_dim": 48,
        "encoder_attention_heads": 4,
        "decoder_ffn_dim": 48,
        "decoder_attention_heads": 4,
        "d_model": 32,
        "dropout": 0.0,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "decoder_start_token_id": 61,
        "forced_eos_token_id": None,
        "encoder_layers": 2,
        "decoder_layers": 2,
    }
)
