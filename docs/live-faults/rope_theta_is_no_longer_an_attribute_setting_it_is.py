# Written by tconform, from checkpoint/a_late_option_changes_only_itself[llama-override]
#
# Should hold: An option means the same, and leaves the others alone, whether it comes as an
# argument of `from_pretrained`, an edit of a saved `config.json`, an attribute set before
# building, or a value that another config was given before.
#
# Model: Llama with 1 layer, 2 heads, eager attention, hidden_act="gelu", rms_norm_eps=0.03,
# rope_theta=30.0, rope_scaling={"type": "linear", "factor": 2.0}.
# Input: 1 row of 8 tokens.
# Run with: option rope_theta, route override.
#
# On 5.27.1: the case as a whole ends with TypeError: LlamaForCausalLM.__init__() got an
# unexpected keyword argument 'rope_theta'
#
# Needs only torch and transformers. Exits 0 if it holds and 1 if not.

import functools
import json
import tempfile
import zlib
from pathlib import Path

import safetensors.torch
import torch
import transformers


@functools.cache
def loading_options(attention, dtype):
    """Say which attention and dtype are wanted, as this release spells it."""
    config = transformers.PretrainedConfig()
    options = {"dtype" if hasattr(config, "dtype") else "torch_dtype": dtype}
    if attention != "default" and hasattr(config, "_attn_implementation"):
        options["attn_implementation"] = attention
    return options


def load_model(folder, attention, dtype, device="cpu", **overrides):
    """Load with `from_pretrained`. Memory that it leaves uninitialised is NaN, so it shows."""
    options = loading_options(attention, dtype) | overrides
    torch.use_deterministic_algorithms(True)
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **options).to(device)
    finally:
        torch.use_deterministic_algorithms(False)


def seeded_weight(name, shape, seed, gains=()):
    """Random weights, large enough that attention, norms and biases all matter."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    weight = torch.randn(tuple(shape), generator=generator, dtype=torch.float32, device="cpu")
    if len(shape) == 1:
        weight = 0.3 * weight + name.endswith("weight")
    elif "embed" in name:
        weight *= 0.4
    else:
        weight *= (
            1.5 if any(part in name for part in ("q_proj", "k_proj", "qkv")) else 1.0
        ) / shape[-1] ** 0.5
    for part, gain in gains:
        if part in name:
            weight *= gain
    return weight


def write_checkpoint(folder, config, shapes, seed, gains, files="", strip=""):
    """Save random weights of these shapes, without the prefix `strip` in their names."""
    Path(folder, "config.json").write_text(json.dumps(config))
    weights = {
        name.removeprefix(strip): seeded_weight(name, shape, seed, gains)
        for name, shape in shapes.items()
    }
    if files == "pickle":
        torch.save(weights, Path(folder, "pytorch_model.bin"))
        return
    homes = dict.fromkeys(weights, "model.safetensors")
    if files == "sharded":
        homes = {
            name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(homes)
        }
        index = {"metadata": {}, "weight_map": homes}
        Path(folder, "model.safetensors.index.json").write_text(json.dumps(index))
    for home in set(homes.values()):
        shard = {name: weight for name, weight in weights.items() if homes[name] == home}
        safetensors.torch.save_file(shard, Path(folder, home), metadata={"format": "pt"})


def new_folder():
    return tempfile.TemporaryDirectory()


def new_config(family, **options):
    return transformers.AutoConfig.for_model(family, **options)


torch.set_grad_enabled(False)
config = new_config(
    "llama",
    bos_token_id=None,
    eos_token_id=None,
    vocab_size=19,
    num_hidden_layers=1,
    hidden_size=8,
    num_attention_heads=2,
    max_position_embeddings=64,
    pad_token_id=None,
    intermediate_size=14,
    hidden_act="gelu",
    rms_norm_eps=0.03,
    rope_scaling={"type": "linear", "factor": 2.0},
)
folder = new_folder()
write_checkpoint(
    folder.name,
    {"model_type": "llama", "architectures": ["LlamaForCausalLM"]},
    {
        "model.embed_tokens.weight": [19, 8],
        "model.layers.0.input_layernorm.weight": [8],
        "model.layers.0.self_attn.q_proj.weight": [8, 8],
        "model.layers.0.self_attn.k_proj.weight": [8, 8],
        "model.layers.0.self_attn.v_proj.weight": [8, 8],
        "model.layers.0.self_attn.o_proj.weight": [8, 8],
        "model.layers.0.post_attention_layernorm.weight": [8],
        "model.layers.0.mlp.gate_proj.weight": [14, 8],
        "model.layers.0.mlp.up_proj.weight": [14, 8],
        "model.layers.0.mlp.down_proj.weight": [8, 14],
        "model.norm.weight": [8],
        "lm_head.weight": [19, 8],
    },
    0,
    (),
)
config.save_pretrained(folder.name)
load_model(
    folder.name,
    attention="eager",
    dtype=torch.float32,
    rope_theta=30.0,
)
