"""Tell torch of the device."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._pytree import tree_map_only

from tconform.support.profiles import SIMULATED
from tconform.worker.simulator import memory
from tconform.worker.simulator.operators import GENERATOR, dispatch

# What autocast narrows on CUDA, of the operators that language models use.
NARROWED = "linear matmul mm bmm addmm baddbmm conv1d scaled_dot_product_attention"
_AUTOCAST = torch._C.DispatchKeySet(torch._C._dispatch_key_parse("AutocastPrivateUse1"))
_libraries: list[torch.library.Library] = []  # torch drops the kernels of one that is collected


class DeviceModule(backend_registration._DummyBackendModule):
    """`torch.simulated`, after the model of `torch.cuda`."""

    _initialized = True

    def manual_seed_all(self, seed: int) -> None:
        GENERATOR.manual_seed(seed)

    def get_rng_state(self, _device: object = None) -> Tensor:
        return GENERATOR.get_state()

    def set_rng_state(self, state: Tensor, _device: object = None) -> None:
        GENERATOR.set_state(state)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    def device(self, _device: object) -> AbstractContextManager[None]:
        return nullcontext()

    def synchronize(self, _device: object = None) -> None:
        """Every operator has ended by the time that it returns."""


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: str | torch.device = "cpu") -> Any:
        return torch._C.Generator("cpu" if torch.device(device).type == SIMULATED else device)


class _Generator(metaclass=_AnyGenerator):
    """`torch.Generator`, which gives one of the CPU's where one of the device's is asked for."""


def register() -> None:
    backend_registration._setup_privateuseone_for_python_backend(SIMULATED, DeviceModule())
    torch.autograd.set_multithreading_enabled(False)  # a thread would not outlive a fork
    torch.UntypedStorage.clone = memory.clone_storage  # type: ignore[method-assign]
    torch.serialization.register_package(0, lambda _: None, memory.restore_storage)
    torch.Generator = _Generator  # type: ignore[assignment,misc]
    everything, aten = (torch.library.Library(space, "IMPL") for space in ("_", "aten"))
    _libraries.extend([everything, aten])
    everything.fallback(dispatch, "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in NARROWED.split():
        narrowed = partial(_under_autocast, getattr(torch.ops.aten, name).default)
        aten.impl(name, narrowed, "AutocastPrivateUse1")
    for name in ("convolution", "convolution_backward"):  # torch has a default that only raises
        aten.impl(name, partial(dispatch, getattr(torch.ops.aten, name).default), "PrivateUse1")
    for key in ("Conjugate", "Negative"):  # torch would resolve these by copying, without end
        aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
    # As on CUDA, a module that is moved keeps its parameter objects, and so its ties.
    aten.impl("_has_compatible_shallow_copy_type", lambda *_: True, "PrivateUse1")


def _under_autocast(operator: Any, *args: Any, **kwargs: Any) -> Any:
    def narrow(tensor: Tensor) -> Tensor:
        is_eligible = tensor.dtype in {torch.float32, torch.float16, torch.bfloat16}
        is_ours = is_eligible and not tensor.is_cpu
        return tensor.to(torch.get_autocast_dtype(SIMULATED)) if is_ours else tensor

    args, kwargs = tree_map_only(Tensor, narrow, (args, kwargs))
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return operator(*args, **kwargs)
