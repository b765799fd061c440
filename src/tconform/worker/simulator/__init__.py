"""An accelerator simulated on the CPU, whose tensors hold values and obey CUDA's placement rules.

It rests on private calls of torch, so it is tried in a fork before anything relies on it.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import torch

from tconform.support.profiles import SIMULATED


@cache
def start() -> str | None:
    """Register the device for good, or else say why it does not work on this torch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
        problem = fork.submit(_try_out).exception()
    if problem:
        return f"the simulated device does not work on torch {torch.__version__}: {problem!r:.200}"
    _register()
    os.environ["USE_HUB_KERNELS"] = "NO"  # that library refuses a device that it does not know
    return None


def simulated_device() -> str:
    """Start the device for a script or for plain pytest, and return its name."""
    if problem := start():
        raise SystemExit(problem)
    return SIMULATED


def _register() -> None:
    from tconform.worker.simulator import backend  # which an unknown torch may fail to import

    backend.register()


def _try_out() -> None:
    from tconform.worker.simulator import self_test

    _register()
    self_test.run()
