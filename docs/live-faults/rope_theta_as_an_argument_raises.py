# Written by tconform.
# rope_theta as an argument of from_pretrained raises.
# Trigger: from_pretrained(..., rope_theta=...).
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import json
import tempfile
import zlib
from pathlib import Path
from unittest import SkipTest

import torch
import transformers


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


def rotary(config, **options):
    require(config["model_type"] != "opt")
    return tiny(config, **options)


def reloaded(model, edit=None, **arguments):
    """Save a model and load it again. `edit` changes keys of its config.json in between."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        file = Path(folder, "config.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | (edit or {})))
        return type(model).from_pretrained(folder, **arguments)


def rope_theta_as_an_argument_raises(config):
    require(has_option(config, "rope_theta") or has_option(config, "rope_parameters"))
    reloaded(rotary(config), rope_theta=50.0)


rope_theta_as_an_argument_raises(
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
