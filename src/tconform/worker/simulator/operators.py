"""Run any operator for the device: check placement as CUDA does, then use the CPU's kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tconform.support.profiles import SIMULATED
from tconform.worker.simulator.memory import CPU, CPU_KERNELS, show, to_device, to_host

aten = torch.ops.aten
GENERATOR = torch.Generator()  # so that the device's draws do not use up the CPU's

# The CPU's kernels of these touch only sizes and strides, whichever device holds the data.
RESHAPES = {aten.as_strided, aten.view, aten._reshape_alias, aten.unfold}
RESHAPES |= {aten.view_as_complex, aten.view_as_real}
# These take their indices from either device.
INDEXING = {aten.index, aten._index_put_impl_}
# Like pointwise operators, these take a single number from the CPU.
FILLS = {aten.fill_, aten.masked_fill_, aten.index_fill_, aten._index_put_impl_, aten.where}
FILLS |= {aten.floor_divide, aten.floor_divide_}
MIXED = (
    "Expected all tensors to be on the same device, but found at least two devices, "
    f"{SIMULATED}:0 and cpu"
)


def dispatch(operator: Any, *args: Any, **kwargs: Any) -> Any:
    return _kernel_for(operator)(*args, **kwargs)


@cache
def _kernel_for(operator: Any) -> Callable[..., Any]:
    family, schema = operator.overloadpacket, operator._schema
    if family in RESHAPES or (family is aten.set_ and len(schema.arguments) > 1):
        return lambda *args, **kwargs: operator.redispatch(CPU_KERNELS, *args, **kwargs)
    if family is aten._copy_from:
        return _copy
    return _Kernel(operator)


def _copy(source: Tensor, target: Tensor, _non_blocking: bool = False) -> Tensor:
    _as_it_reads(target).copy_(_as_it_reads(source))
    return target


def _as_it_reads(tensor: Tensor) -> Tensor:
    """Return the twin, conjugated or negated if the tensor is marked so."""
    twin = to_host(tensor)
    twin = twin.conj() if tensor.is_conj() != twin.is_conj() else twin
    return torch._neg_view(twin) if tensor.is_neg() != twin.is_neg() else twin


class _Kernel:
    def __init__(self, operator: Any):
        self.operator, arguments = operator, operator._schema.arguments
        family = operator.overloadpacket
        self.is_indexing = family in INDEXING
        self.takes_numbers = torch.Tag.pointwise in operator.tags or family in FILLS
        self.is_random = torch.Tag.nondeterministic_seeded in operator.tags
        self.written = [
            a.name if a.kwarg_only else n for n, a in enumerate(arguments) if a.is_write
        ]
        # torch unwraps a Python number on its way here, and most operators want it wrapped again.
        is_strict = not torch._C._should_allow_numbers_as_tensors(family.__name__)
        self.tensors = [n for n, a in enumerate(arguments) if is_strict and str(a.type) == "Tensor"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._check_placement(args, kwargs)
        twins = [*map(to_host, args)]
        named_twins = {name: to_host(value) for name, value in kwargs.items()}
        for place in self.tensors:
            if place < len(twins) and isinstance(twins[place], int | float):
                twins[place] = torch.tensor(twins[place], device=CPU)
        result = self._on_the_cpu(twins, named_twins)
        if result is None or not self.written:
            return to_device(result)
        pairs = (
            (kwargs[key], named_twins[key]) if isinstance(key, str) else (args[key], twins[key])
            for key in self.written
        )
        outputs = tuple(own if _is_alike(own, twin) else show(own, twin) for own, twin in pairs)
        return outputs if len(outputs) > 1 else outputs[0]

    def _check_placement(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.is_indexing and args[0].is_cpu:
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        checked = args[:1] + args[2:] if self.is_indexing else args
        for value in (*checked, *kwargs.values()):
            for part in value if isinstance(value, list) else [value]:
                is_left_behind = isinstance(part, Tensor) and part.is_cpu
                if is_left_behind and (part.dim() or not self.takes_numbers):
                    raise RuntimeError(f"{MIXED}, in {self.operator.overloadpacket.__name__}")

    def _on_the_cpu(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self.operator is aten.histc.default:  # only CUDA's kernel takes integers
            return self.operator(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
        if not self.is_random:
            return self.operator(*args, **kwargs)
        with torch.random.fork_rng([]):
            torch.set_rng_state(GENERATOR.get_state())
            result = self.operator(*args, **kwargs)
            GENERATOR.set_state(torch.get_rng_state())
        return result


def _is_alike(own: Tensor, twin: Tensor) -> bool:
    """Tell whether the kernel has left its output where it was, and of the same shape."""
    return all(of(own) == of(twin) for of in (Tensor.data_ptr, Tensor.size, Tensor.stride))
