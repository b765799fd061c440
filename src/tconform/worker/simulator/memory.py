"""Each tensor of the device shows memory of the CPU's, and so has a twin there."""

from typing import Any

import torch
from torch import Tensor

from tconform.support.profiles import SIMULATED

CPU = torch.device("cpu")
CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_internals: Any = torch._C
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset
_clone_any_storage = torch.UntypedStorage.clone


def to_host(value: Any) -> Any:
    """Return an operator's argument as the CPU's kernel must get it."""
    if isinstance(value, Tensor):
        if value.is_cpu:
            return value
        memory = _memory_of(value.untyped_storage())
        twin = torch.empty(0, dtype=value.dtype, device=CPU)
        return twin.set_(memory, value.storage_offset(), value.shape, value.stride())
    if type(value) in {list, tuple}:
        return type(value)(map(to_host, value))
    return CPU if isinstance(value, torch.device) else value


def to_device(value: Any) -> Any:
    """Return what the CPU's kernel gave as the device's own result."""
    if isinstance(value, Tensor):
        return show(_internals._acc.create_empty_tensor((0,), value.dtype), value)
    return type(value)(map(to_device, value)) if isinstance(value, list | tuple) else value


def show(tensor: Tensor, twin: Tensor) -> Tensor:
    """Make a tensor of the device show what this one of the CPU holds."""
    layout = (twin.storage_offset(), twin.shape, twin.stride())
    _set_storage.redispatch(CPU_KERNELS, tensor, _over(twin.untyped_storage()), *layout)
    return tensor


def clone_storage(storage: Any) -> Any:
    """The device has no allocator, so torch's own way would end the process."""
    is_ours = storage.device.type == SIMULATED
    return _over(_memory_of(storage).clone()) if is_ours else _clone_any_storage(storage)  # type: ignore[no-untyped-call]


def restore_storage(storage: Any, location: str) -> Any:
    """Put on the device what `torch.load` has read."""
    return _over(storage) if location.startswith(SIMULATED) else None


def _memory_of(storage: Any) -> Any:
    if hasattr(storage, "host"):
        return storage.host
    # To save or load a storage, torch makes another one over the same address.
    return _internals._construct_storage_from_data_pointer(
        storage.data_ptr(), CPU, storage.nbytes()
    )


def _over(memory: torch.UntypedStorage) -> Any:
    place = torch.device(SIMULATED, 0)
    storage = _internals._construct_storage_from_data_pointer(
        memory.data_ptr(), place, memory.nbytes()
    )
    storage.host = memory  # a bare pointer would not keep it alive
    return storage
