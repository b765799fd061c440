"""Weights that depend on a seed and the parameter's name alone."""

import zlib
from collections.abc import Sequence

import torch


def seeded_weight(
    name: str, shape: Sequence[int], seed: int, gains: Sequence[tuple[str, float]] = ()
) -> torch.Tensor:
    """Random weights, large enough that attention, norms and biases all matter."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    weight = torch.randn(tuple(shape), generator=generator, dtype=torch.float32, device="cpu")
    if len(shape) == 1:
        weight = 0.3 * weight + name.endswith("weight")  # norms about 1, biases about 0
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
