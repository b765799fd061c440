# Written by tconform.
# A rope_scaling that is added to a saved config.json resets rope_theta to its default.
# Trigger: adding rope_scaling to a config.json that has rope_parameters, as model cards advise for
# long contexts.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import json
import tempfile
import zlib
from pathlib import Path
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


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def differ(one, other):
    return not torch.allclose(one, other, atol=1e-5)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def linear():
    """A linear scaling, under each name of its kind that the release knows."""
    named = {"rope_type": "linear"} if hasattr(transformers, "ROPE_INIT_FUNCTIONS") else {}
    return {"type": "linear", "factor": 4.0} | named


def added_scaling_loses_theta(config, repeats_theta=False):
    theta = {"rope_theta": 50.0}
    expected = logits(rotary(config, rope_scaling=linear(), **theta))
    require(differ(expected, logits(tiny(config, **theta))))
    edit = {"rope_scaling": linear()} | (theta if repeats_theta else {})
    assert_same(logits(reloaded(tiny(config, **theta), edit)), expected)


added_scaling_loses_theta(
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
