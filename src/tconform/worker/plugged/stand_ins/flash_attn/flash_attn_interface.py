"""Attention on [batch, tokens, heads, features], or on sequences laid end to end.

A causal mask is aligned to the top left before flash_attn 2.1, and then to the bottom right.
Unlike the real thing, any device and dtype is taken.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor

from . import wanted_version
from .layers.rotary import apply_rotary_emb

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    _is_version_1: bool = False,
) -> Any:
    if q.dim() != 4 or q.shape[2] % k.shape[2]:
        raise RuntimeError(
            "q must be [batch, tokens, heads, features], with a multiple of k's heads"
        )
    wide = torch.promote_types(q.dtype, torch.float32)
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], dim=2).to(wide) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.to(wide), k) * (softmax_scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    keys = torch.arange(k.shape[1], device=q.device)
    is_top_left = _is_version_1 or Version(wanted_version()) < Version("2.1")
    earlier = 0 if is_top_left else k.shape[1] - q.shape[1]
    back = torch.arange(q.shape[1], device=q.device)[:, None] + earlier - keys
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[..., None, None] * back.abs()
    left, right = (math.inf if side < 0 else side for side in window_size)
    sees = (back <= left) & (-back <= (0 if causal else right))
    scores = scores.masked_fill(~sees, torch.finfo(wide).min)
    shares = scores.softmax(-1) * sees  # a query that sees nothing gives zeros
    mixed = torch.einsum("bhqk,bkhd->bqhd", torch.nn.functional.dropout(shares, dropout_p), v)
    return (
        (mixed.to(q.dtype), scores.logsumexp(-1), shares)
        if return_attn_probs
        else mixed.to(q.dtype)
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **options: Any,
) -> Any:
    wants_more = options.pop("return_attn_probs", False)
    _refuse(**{name: options.pop(name, None) for name in ("block_table", "leftpad_k", "seqused_k")})
    pieces = [q[:0]]
    for ends, tokens, longest in [(cu_seqlens_q, q, max_seqlen_q), (cu_seqlens_k, k, max_seqlen_k)]:
        # The kernel would read out of bounds, or leave tokens out.
        if ends.dtype != torch.int32 or ends[-1] > len(tokens) or ends.diff().max() > longest:
            raise RuntimeError("cu_seqlens must be int32, and fit the tokens and max_seqlen")
    for (a, b), (c, d) in zip(
        pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True
    ):
        pieces.append(
            flash_attn_func(q[None, a:b], k[None, c:d], v[None, c:d], *args, **options)[0]
        )
    mixed = torch.cat([*pieces, torch.zeros_like(q[int(cu_seqlens_q[-1]) :])])
    return (mixed, None, None) if wants_more else mixed


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **options: Any) -> Any:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **options: Any
) -> Any:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **options
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **options)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    *,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    rotary_interleaved: bool = True,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **options: Any,
) -> Any:
    """Write k and v after what each row's cache holds, and attend over the result."""
    _refuse(cache_leftpad=cache_leftpad, block_table=block_table)
    held = torch.as_tensor(k_cache.shape[1] if cache_seqlens is None else cache_seqlens)
    held = held.expand(len(q))
    if k is not None and rotary_cos is not None and rotary_sin is not None:
        turn = partial(
            apply_rotary_emb,
            cos=rotary_cos,
            sin=rotary_sin,
            interleaved=rotary_interleaved,
            seqlen_offsets=held,
        )
        # With neither a causal mask nor a window, all queries stand at the first new position.
        is_ordered = options.get("causal") or tuple(options.get("window_size", (-1, -1))) != (
            -1,
            -1,
        )
        k, q = turn(k), turn(q) if is_ordered else torch.cat([*map(turn, q.split(1, 1))], 1)
    homes = range(len(q)) if cache_batch_idx is None else cache_batch_idx.tolist()
    rows = []
    for row, (home, start) in enumerate(zip(homes, held.tolist(), strict=True)):
        end = start if k is None else start + k.shape[1]
        if k is not None and v is not None:
            k_cache[home, start:end], v_cache[home, start:end] = k[row], v[row]
        seen = k_cache[home, None, :end], v_cache[home, None, :end]
        rows.append(flash_attn_func(q[row, None], *seen, return_attn_probs=True, **options))
    mixed, log_sums = (torch.cat([row[part] for row in rows]) for part in (0, 1))
    return (mixed, log_sums) if return_softmax_lse else mixed


def _refuse(**arguments: object) -> None:
    for name in (name for name, value in arguments.items() if value is not None):
        raise ImportError(f"the stand-in for flash_attn takes no {name}", name="flash_attn")


def _as_in_version_1(function: Any, leading: int) -> Any:
    """These take fewer options, of which the fourth and fifth are others than in version 2."""

    def unpadded(*args: Any, **options: Any) -> Any:
        names = ("dropout_p", "softmax_scale", "causal", "return_attn_probs", "deterministic")
        options |= dict(zip(names, args[leading:], strict=False))
        return function(*args[:leading], **options, _is_version_1=True)

    return unpadded


flash_attn_unpadded_func = _as_in_version_1(flash_attn_varlen_func, 7)
flash_attn_unpadded_qkvpacked_func = _as_in_version_1(flash_attn_varlen_qkvpacked_func, 3)
flash_attn_unpadded_kvpacked_func = _as_in_version_1(flash_attn_varlen_kvpacked_func, 6)
