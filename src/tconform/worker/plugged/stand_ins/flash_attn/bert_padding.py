"""Between padded rows and real tokens laid end to end."""

from typing import Any

import torch
from packaging.version import Version
from torch import Tensor

from . import wanted_version


def index_first_axis(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor[indices]


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_copy(0, indices, values)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Any, ...]:
    """Return the real tokens, their indices, where each row ends, and the longest row's length.

    From flash_attn 2.7 each row's length follows. A plug-in says which it was written for with
    `flash_attn_version`.
    """
    lengths = attention_mask.sum(-1, dtype=torch.int32)
    indices = attention_mask.flatten().nonzero().flatten()
    ends = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    results = (hidden_states.flatten(0, 1)[indices], indices, ends, int(lengths.max()))
    return (*results, lengths) if Version(wanted_version()) >= Version("2.7") else results


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    flat = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return torch.unflatten(flat, 0, (batch, seqlen))
