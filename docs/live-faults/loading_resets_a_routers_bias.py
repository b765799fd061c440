# Written by tconform.
# Loading Zaya resets the last of its router's biases.
# Trigger: from_pretrained, where the saved value of that bias is not the initial one.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import json
import tempfile
import zlib
from pathlib import Path

import torch
import transformers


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


def reloaded(model, edit=None, **arguments):
    """Save a model and load it again. `edit` changes keys of its config.json in between."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        file = Path(folder, "config.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | (edit or {})))
        return type(model).from_pretrained(folder, **arguments)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def loading_resets_a_routers_bias(config):
    model = tiny(config)
    for name, buffer in model.named_buffers():
        if "bias" in name:
            buffer.fill_(0.5)
    assert_same(reloaded(model).state_dict(), model.state_dict())


loading_resets_a_routers_bias(
    {
        "model_type": "zaya",
        "vocab_size": 64,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 64,
        "moe_intermediate_size": 48,
        "num_experts_per_tok": 1,
        "num_experts": 4,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "head_dim": 8,
        "router_hidden_size": 8,
        "num_hidden_layers": 2,
    }
)
