"""Find the first layer, tensor and position at which the subject leaves the reference.

A case may feed tokens in any order, through beams and reordered caches, so tokens are not lined up
by index. Each token's activation is looked for among all that the reference computed for that
tensor; it departs where one is missing although all before it were found.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from tconform.running.protocol import Departure
from tconform.testing.record import Record
from tconform.testing.tolerance import scale
from tconform.worker.probe import PROBING


@dataclass
class Call:
    """One pass through the model: what each linear layer took and gave, in order."""

    names: dict[nn.Module, str]
    first_position: int = 0
    tensors: list[tuple[str, int, Tensor]] = field(default_factory=list)


_CALLS: ContextVar[list[Call]] = ContextVar("calls")


def _on_model(model: nn.Module, _args: Any, kwargs: dict[str, Any]) -> None:
    """This is no closure, so that a model that has it as a hook can still be pickled."""
    names = {module: name for name, module in model.named_modules()}
    _CALLS.get().append(Call(names, _start(kwargs)))


@contextmanager
def watched() -> Iterator[list[Call]]:
    calls: list[Call] = []
    hooked: dict[nn.Module, Any] = {}
    _CALLS.set(calls)

    def after_any(module: nn.Module, args: Any, output: Any) -> None:
        if isinstance(module, nn.Linear) and calls and (name := calls[-1].names.get(module)):
            for side, tensor in enumerate((args[0], output)):
                calls[-1].tensors.append((name, side, tensor.detach().cpu().double()))

    def on_child(parent: nn.Module, name: str, _child: Any) -> None:
        if name == "lm_head" and parent not in hooked and not PROBING.get():
            hooked[parent] = parent.register_forward_pre_hook(_on_model, with_kwargs=True)

    with (
        hooks.register_module_module_registration_hook(on_child),
        hooks.register_module_forward_hook(after_any),
    ):
        yield calls


def _start(kwargs: dict[str, Any]) -> int:
    """Return the slot of the call's first token."""
    if (slots := kwargs.get("cache_position")) is not None and len(slots):
        return int(slots[0])
    cache = kwargs.get("cache", kwargs.get("past_key_values"))
    if cache is None:
        return 0
    return int(cache[0][0].shape[2] if isinstance(cache, tuple) else cache.get_seq_length())


def departures(calls: list[Call], record: Record) -> list[Departure]:
    """List each token's first departure, in the order in which they were computed."""
    if not record.reference_passes:
        return []
    known: dict[tuple[str, int], list[Tensor]] = {}
    for done in record.reference_passes:
        for name, sides in done.linears.items():
            for side, tensor in enumerate(sides):
                known.setdefault((name, side), []).append(tensor.detach()[done.real])
    tolerance = record.tolerance.derived()

    found = []
    for number, call in enumerate(calls, start=1):
        agrees = None
        for name, side, tensor in call.tensors:
            expected = torch.cat(known.get((name, side), [torch.zeros(1, 0)]))
            if expected.shape[-1] != tensor.shape[-1] or not tensor.numel():
                continue
            gaps = torch.cdist(tensor.flatten(end_dim=-2), expected, p=torch.inf).amin(-1)
            present = (gaps <= tolerance * scale(expected)) & tensor.flatten(
                end_dim=-2
            ).isfinite().all(-1)
            if agrees is None:
                length = tensor.shape[1]
                # Padding and rejected guesses are unknown to the reference from the start.
                agrees = present if present.any() else torch.ones_like(present)
            if present.shape != agrees.shape:  # only some positions went on to the head
                continue
            for index in (agrees & ~present).nonzero()[:, 0].tolist():
                what = f"the {('input', 'output')[side]} of {name}"
                found.append(
                    Departure(number, index // length, call.first_position + index % length, what)
                )
            agrees &= present
    return found
