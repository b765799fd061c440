"""Build and run a model of any architecture, knowing nothing of its parts."""

import functools
import json
import re
import tempfile
import types
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from tconform.worker.portable.models import accepts, loading_options


def random_weight(name: str, shape: Any, centre: float, seed: int) -> Any:
    """Values large enough that every part of the model matters."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    noise = torch.randn(tuple(shape), generator=generator, dtype=torch.float32, device="cpu")
    if noise.squeeze().dim() < 2:
        return centre + 0.25 * noise
    return noise / (noise[0].numel() if "conv" in name else shape[-1]) ** 0.5


def centre_of(tensor: Any) -> float:
    """The constant that a vector starts at, if it has one: some norms start at 0, some at 1."""
    first = float(tensor.flatten()[:1].sum())
    return first if abs(first) < 10 and bool((tensor == first).all()) else 0.0


def random_tensors(model: Any) -> dict[str, tuple[Any, float]]:
    """The tensors that are learnt, each with its centre. Sinusoidal tables are not learnt."""
    tables = [m for m in model.modules() if "Sinusoidal" in type(m).__name__]
    fixed = {id(weight) for table in tables for weight in table.parameters()}
    weights = {
        name: (weight, centre_of(weight.data))
        for name, weight in model.named_parameters()
        if id(weight) not in fixed and weight.is_floating_point() and weight.numel()
    }
    # A router's biases are buffers. Centred here, they give its scores both signs.
    biases = {n: (b, -0.6) for n, b in model.named_buffers() if "bias" in n and b.dim() == 1}
    return weights | biases


def random_model(config: Any, seed: int, attention: str, dtype: Any, device: str = "cpu") -> Any:
    torch.manual_seed(seed)
    options = loading_options(attention, dtype)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for name, (tensor, centre) in random_tensors(model).items():
        tensor.data.copy_(random_weight(name, tensor.shape, centre, seed))
    return model.to(device).eval()


def write_random_checkpoint(folder: str, config: Any, weights: Any, seed: int) -> None:
    """Write a checkpoint that is the same for every build."""
    Path(folder, "config.json").write_text(json.dumps(config))
    tensors = {
        name: random_weight(name, shape, centre, seed)
        for name, (shape, centre) in weights.items()
        if centre is not None
    }
    if len(tensors) < len(weights):
        parsed = transformers.AutoConfig.from_pretrained(folder)
        own = transformers.AutoModelForCausalLM.from_config(parsed).state_dict()
        tensors |= {
            name: own[name].clone() for name in weights.keys() & own.keys() - tensors.keys()
        }
    safetensors.torch.save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})


def loaded_model(
    config: Any, weights: Any, seed: int, attention: str, dtype: Any, device: str = "cpu"
) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        write_random_checkpoint(folder, config, weights, seed)
        options = loading_options(attention, dtype) | {"output_loading_info": True}
        model, info = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    model.unmatched = {key: len(info[key]) for key in ("missing_keys", "unexpected_keys")}
    return model.to(device)


def step(model: Any, cache: Any, start: int, **inputs: Any) -> Any:
    """Run the model on top of its cache, whatever it calls that."""
    names = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")
    keyword = next((name for name in names if accepts(model, name)), "past_key_values")
    if keyword == "cache_params":  # a state holds no tokens to mask, and may not know their number
        count = inputs["input_ids" if "input_ids" in inputs else "inputs_embeds"].shape[1]
        if inputs.get("attention_mask") is not None:
            inputs["attention_mask"] = inputs["attention_mask"][:, start:]
        if accepts(model, "cache_position"):
            inputs["cache_position"] = torch.arange(start, start + count, device=model.device)
    output = model(**{keyword: cache}, **inputs)
    caches = (output[name] for name in names if name in output)
    return types.SimpleNamespace(logits=output.logits, past_key_values=next(caches, None))


def gradient_step(model: Any, **inputs: Any) -> dict[str, Any]:
    """The loss, and all gradients in one vector."""
    torch.manual_seed(0)
    model.train().zero_grad()
    with torch.enable_grad():
        loss = model(**inputs).loss
        loss.backward()
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    return {"loss": loss.detach(), "all weights": torch.cat([part.flatten() for part in parts])}


def watch_tokens(model: Any) -> list[int]:
    """A list that gains the number of tokens of each pass. `generate` may go round a hook."""
    lengths: list[int] = []
    forward = model.forward

    @functools.wraps(forward)
    def counted(**inputs: Any) -> Any:
        lengths.append(inputs["input_ids"].shape[1])
        return forward(**inputs)

    model.forward = counted
    return lengths


def watch_layers(model: Any) -> list[Any]:
    """A list that gains an entry for each pass through the first layer."""
    is_first_for_text = re.compile(r"(?!.*(vision|image|audio)).*\.0").fullmatch
    firsts = [module for name, module in model.named_modules() if is_first_for_text(name)]
    layer = max(firsts, key=lambda module: sum(p.numel() for p in module.parameters()))
    passes: list[Any] = []

    def note(part: Any, _args: Any) -> None:  # on its parts, since a layer's own hooks run once
        if not passes or part is passes[0]:
            passes.append(part)

    for part in layer.children():
        part.register_forward_pre_hook(note)
    return passes


def sensitivity(model: Any, ids: Any) -> float:
    """How far the last logits move, as a share of their size, when the token before changes."""
    other = ids.clone()
    other[:, -2] = 1 + (ids[:, -2] == 1)
    before, after = (
        plain_logits(model, x, torch.ones_like(x))[:, -1].float() for x in (ids, other)
    )
    return float((after - before).abs().max() / before.abs().max().clamp(min=1))


def plain_logits(model: Any, ids: Any, mask: Any) -> Any:
    """The logits of each row's real tokens, run alone with no padding and no cache."""
    uncached = {"use_cache": False} if accepts(model, "use_cache") else {}
    real = mask.bool()
    rows = [
        model(input_ids=row[own][None], **uncached).logits[0]
        for row, own in zip(ids, real, strict=True)
        if own.any()
    ]
    logits = rows[0].new_zeros(*ids.shape, rows[0].shape[-1])
    logits[real] = torch.cat(rows)
    return logits
