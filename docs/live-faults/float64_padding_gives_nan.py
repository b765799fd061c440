# Written by tconform.
# Left padding gives NaN in float64 under eager attention.
# Trigger: float64, eager attention and left padding.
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


def model_class(config):
    config_class = transformers.CONFIG_MAPPING[config["model_type"]]
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[config_class]


def require_sdpa(config):
    require(getattr(model_class(config), "_supports_sdpa", False))


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def left_padded(ids, count):
    return torch.nn.functional.pad(ids, (count, 0))


def mask_of(ids):
    return (ids != 0).long()


def float64_padding_gives_nan(config, padding=2, attention="eager"):
    if attention == "sdpa":
        require_sdpa(config)
    model, ids = tiny(config, attention, dtype=torch.float64), left_padded(IDS, padding)
    assert logits(model, ids, attention_mask=mask_of(ids))[0, -1].isfinite().all()


float64_padding_gives_nan(
    {
        "model_type": "llama",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
    }
)
