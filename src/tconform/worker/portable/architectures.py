"""Build and run a model of any architecture, knowing nothing of its parts."""

import zlib
from typing import Any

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
    first = float(tensor.flatten()[0])
    return first if abs(first) < 10 and bool((tensor == first).all()) else 0.0


def random_tensors(model: Any) -> dict[str, Any]:
    """The tensors that are learnt. Sinusoidal tables are not, and a router's biases are."""
    tables = [m for m in model.modules() if "Sinusoidal" in type(m).__name__]
    fixed = {id(weight) for table in tables for weight in table.parameters()}
    biases = [(n, b) for n, b in model.named_buffers() if "bias" in n and b.dim() == 1]
    return {
        name: tensor
        for name, tensor in [*model.named_parameters(), *biases]
        if id(tensor) not in fixed and tensor.is_floating_point() and tensor.numel()
    }


def random_model(config: Any, seed: int, attention: str, dtype: Any, device: str = "cpu") -> Any:
    torch.manual_seed(seed)
    options = loading_options(attention, dtype)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for name, tensor in random_tensors(model).items():
        tensor.data.copy_(random_weight(name, tensor.shape, centre_of(tensor.data), seed))
    return model.to(device).eval()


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
