"""Rotary position embeddings (Su et al. 2021, "RoFormer") and their scalings."""

import math

import torch
from torch import Tensor

from tconform.models.description import Description, Rope


def rotate(vectors: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
    """Turn each plane of the vectors. Checkpoints pair coordinate i with i + d/2."""
    cos, sin = turn
    x, y, unturned = vectors.tensor_split([cos.shape[-1], 2 * cos.shape[-1]], dim=-1)
    return torch.cat([x * cos - y * sin, x * sin + y * cos, unturned], dim=-1)


def turns(model: Description, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the cosine and sine for each position and plane, shaped to broadcast over heads."""
    wide = torch.promote_types(dtype, torch.float32)
    speeds = frequencies(model, length=int(positions.max()) + 1).to(wide)
    angles = positions[:, None, :, None].to(wide) * speeds
    gain = amplitude(model)
    return (gain * angles.cos()).to(dtype), (gain * angles.sin()).to(dtype)


def frequencies(model: Description, length: int) -> Tensor:
    """Return each plane's radians per position, for a sequence of this length."""
    rope, theta, d = model.rope, model.theta, 2 * model.planes
    exponents = -torch.arange(0, d, 2, dtype=torch.float64) / d
    plain: Tensor = theta**exponents
    if rope is None or rope.kind == "default":
        return plain
    factor = _factor(model, rope)
    match rope.kind:
        case "linear":  # Chen et al. 2023, position interpolation
            return plain / factor
        case "dynamic":  # NTK-aware base change, growing with the overshoot
            stretch = 1 + factor * max(0.0, length / model.max_positions - 1)
            stretched: Tensor = (theta * stretch ** (d / (d - 2))) ** exponents
            return stretched
        case "yarn":
            return torch.lerp(plain, plain / factor, _yarn_ramp(model, rope))
        case "llama3":  # planes that turned often in training keep their speed
            assert rope.low_freq_factor is not None
            assert rope.high_freq_factor is not None
            revolutions = model.trained_length * plain / math.tau
            band = rope.high_freq_factor - rope.low_freq_factor
            kept = ((revolutions - rope.low_freq_factor) / band).clamp(0, 1)
            return torch.lerp(plain / factor, plain, kept)
        case "longrope":  # Ding et al. 2024: a searched factor for each plane
            factors = rope.long_factor if length > model.trained_length else rope.short_factor
            return plain / torch.tensor(factors, dtype=torch.float64)


def amplitude(model: Description) -> float:
    """Return the factor on queries and keys that sharpens attention in a stretched context."""
    rope = model.rope
    if rope is None or rope.kind not in {"yarn", "longrope"}:
        return 1.0
    if rope.attention_factor is not None:
        return rope.attention_factor
    log_factor = math.log(max(1.0, _factor(model, rope)))
    if rope.kind == "longrope":
        return math.sqrt(1 + log_factor / math.log(model.trained_length))
    if rope.mscale and rope.mscale_all_dim:  # DeepSeek-V2's variant
        return (1 + 0.1 * rope.mscale * log_factor) / (1 + 0.1 * rope.mscale_all_dim * log_factor)
    return 1 + 0.1 * log_factor


def _factor(model: Description, rope: Rope) -> float:
    return rope.factor or model.max_positions / model.trained_length


def _yarn_ramp(model: Description, rope: Rope) -> Tensor:
    """Return how far each plane is interpolated (Peng et al. 2023, "YaRN").

    The paper's ramp is linear in a plane's revolutions. Checkpoints were trained with one that is
    linear in the plane's index between the same two ends, so that is the one that counts.
    """
    planes = model.planes
    first, last = (
        planes * math.log(model.trained_length / (math.tau * revolutions), model.theta)
        for revolutions in (rope.beta_fast or 32, rope.beta_slow or 1)
    )
    if rope.truncate is not False:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * planes - 1)
    return ((torch.arange(planes, dtype=torch.float64) - first) / (last - first)).clamp(0, 1)
