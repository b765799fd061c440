"""Rotary embeddings on [batch, tokens, heads, features], or on sequences laid end to end."""

import torch
from torch import Tensor


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Tensor | int = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Turn the first `2 * cos.shape[-1]` features; `cos` and `sin` have a row for each position."""
    offsets = torch.as_tensor(seqlen_offsets, device=x.device)
    if cu_seqlens is None:
        positions = torch.arange(x.shape[1], device=x.device) + offsets.reshape(-1, 1)
    else:
        lengths = cu_seqlens.diff().long()
        shifts = (offsets - cu_seqlens[:-1]).repeat_interleave(lengths)
        positions = torch.arange(len(x), device=x.device) + shifts
    cos, sin = cos[positions].unsqueeze(-2), sin[positions].unsqueeze(-2)
    turned, rest = x.tensor_split([2 * cos.shape[-1]], dim=-1)
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, dim=-1)
    planes = torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1 if interleaved else -2)
    result = torch.cat([planes.flatten(-2), rest], dim=-1).to(x.dtype)
    return x.copy_(result) if inplace and not x.requires_grad else result


apply_rotary_emb_func = apply_rotary_emb
