"""Show that the device computes what the CPU does, and refuses what CUDA refuses."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tconform.support.profiles import SIMULATED

Use = Callable[[Tensor, Tensor], Any]  # of a tensor on the device, and of one on the CPU


def _tied_gradient(here: Tensor, _: Tensor) -> Any:
    first, second = (torch.nn.Linear(2, 2, bias=False) for _ in range(2))
    first.weight = second.weight = torch.nn.Parameter(torch.ones(2, 2))
    with torch.enable_grad():
        torch.nn.Sequential(first, second).to(here.device)(here).sum().backward()
    return first.weight.grad


def _convolution_gradient(here: Tensor, _: Tensor) -> Any:
    with torch.enable_grad():
        torch.conv1d(here.requires_grad_()[None], here[None]).sum().backward()
    return here.grad


def _rotation_gradient(here: Tensor, _: Tensor) -> Any:
    with torch.enable_grad():
        turned = torch.view_as_complex(here.requires_grad_()) * torch.polar(here[0], here[1])
        torch.view_as_real(turned).sum().backward()
    return here.grad


def _under_autocast(here: Tensor, _: Tensor) -> Tensor:
    with torch.autocast(here.device.type, torch.bfloat16):
        return here @ here


ALLOWED: dict[str, Use] = {
    "arithmetic": lambda here, _: (here @ here % 3 + 1).softmax(-1),
    "a number from the CPU": lambda here, host: here * host[1, 1],
    "indices from the CPU": lambda here, host: here[host[0].long()],
    "a mask from the CPU": lambda here, host: here[host > 1],
    "a copy from the CPU": lambda here, host: here.copy_(2 * host),
    "a write through a view": lambda here, _: here[0].add_(1) + here,
    "a deep copy": lambda here, _: copy.deepcopy(here).add_(1) + here,
    "a pickle": lambda here, _: pickle.loads(pickle.dumps(here)),
    "a generator": lambda here, _: torch.randperm(
        9, generator=torch.Generator(here.device).manual_seed(0), device=here.device
    ),
    "tied weights": _tied_gradient,
    "a convolution": _convolution_gradient,
    "complex numbers": _rotation_gradient,
    "autocast": _under_autocast,
}
REFUSED: dict[str, Use] = {
    "a sum": torch.add,
    "a product": torch.matmul,
    "a concatenation": lambda here, host: torch.cat([here, host]),
    "a gather": lambda here, host: here.gather(1, host.long() % 2),
    "indices for the CPU": lambda here, host: host[here[0].long()],
    "a number for the CPU": lambda here, host: host * here.sum(),
}


def run() -> None:
    def result(use: Use, device: str) -> Any:
        values = [[0.0, 1.0], [2.0, 3.0]]
        return use(torch.tensor(values, device=device), torch.tensor(values))

    for name, use in ALLOWED.items():
        actual, expected = result(use, SIMULATED), result(use, "cpu")
        is_alike = actual.dtype == expected.dtype and actual.cpu().equal(expected)
        if actual.is_cpu or not is_alike:
            raise AssertionError(f"{name} gives {actual}")
    for name, use in REFUSED.items():
        try:
            result(use, SIMULATED)
        except RuntimeError as refusal:
            if "same device" in str(refusal):
                continue
        raise AssertionError(f"it does not refuse {name} across devices")
