# Written by tconform.
# With rescale_prenorm_residual, loading a Mamba model changes its weights.
# Trigger: from_pretrained with rescale_prenorm_residual=True.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import json
import tempfile
import zlib
from pathlib import Path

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


def reloaded(model, edit=None, **arguments):
    """Save a model and load it again. `edit` changes keys of its config.json in between."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        file = Path(folder, "config.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | (edit or {})))
        return type(model).from_pretrained(folder, **arguments)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def loading_rescales_weights(config, rescales=True):
    model = tiny(config, rescale_prenorm_residual=rescales)
    assert_same(logits(reloaded(model)), logits(model))


loading_rescales_weights(
    {
        "model_type": "falcon_mamba",
        "vocab_size": 64,
        "hidden_size": 32,
        "state_size": 8,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "num_hidden_layers": 2,
    }
)
