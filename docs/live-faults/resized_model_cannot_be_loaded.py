# Written by tconform.
# A model cannot be loaded after its embeddings were resized.
# Trigger: resize_token_embeddings, and then saving and loading.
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


def resized_model_cannot_be_loaded(config, resizes=True):
    model = tiny(config)
    if resizes:
        model.resize_token_embeddings(70, mean_resizing=False)
    reloaded(model)


resized_model_cannot_be_loaded(
    {
        "model_type": "cpmant",
        "vocab_size": 64,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "dim_head": 8,
        "dim_ff": 48,
        "num_hidden_layers": 2,
    }
)
