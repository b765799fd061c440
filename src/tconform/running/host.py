"""The Python, torch, devices and environment that all workers share."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tconform.support.errors import Unusable
from tconform.support.files import digest

FIXED_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",  # until the overlay has its own loader
    "PYTHONOPTIMIZE": "",
}
# A worker inherits only what finds Python's packages, the machine's libraries and its devices.
INHERITED_PREFIXES = ("CUDA_", "NVIDIA_", "HIP_", "ROCR_", "HSA_", "OPENBLAS_", "LD_", "LC_")
INHERITED = {
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONUTF8"),
    *("HOME", "USER", "LOGNAME", "LANG", "CC", "CXX"),
}
# These say only where to put files and find programs, so results do not depend on them.
PLACES = {"PATH", "TMPDIR", "TCONFORM_CACHE", "XDG_CACHE_HOME"}
GPU_DRIVERS = [Path("/dev", name) for name in ("nvidiactl", "kfd", "dxg")]  # CUDA, ROCm and WSL
GPU_CONTEXT = 2**30  # bytes of the card's memory that are allowed for one worker


def require_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise Unusable("torch is not installed; run `pip install torch==2.16.0`, or use nox")


def worker_environment(*, runs_users_code: bool) -> dict[str, str]:
    """Variables such as USE_TF change what transformers does, so a stock worker gets none of
    them. A plug-in or a script may need any of its owner's."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if runs_users_code or name in INHERITED | PLACES or name.startswith(INHERITED_PREFIXES)
    }
    return inherited | FIXED_VARIABLES


class Gpu(NamedTuple):
    name: str
    free_memory: int

    @property
    def most_jobs(self) -> int:
        """Each job may hold two workers and leave a third one warm, and each has a context."""
        return max(1, (self.free_memory // GPU_CONTEXT - 1) // 3)


@cache
def gpu() -> Gpu | None:
    """Describe the GPU that workers would use, if there is one."""
    require_torch()
    has_a_driver = shutil.which("nvidia-smi") or any(file.exists() for file in GPU_DRIVERS)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}
    if "+cpu" in version("torch") or is_hidden or not has_a_driver:
        return None  # spares the import of torch
    question = "from torch import cuda; print(cuda.mem_get_info()[0], cuda.get_device_name())"
    answer = subprocess.run([sys.executable, "-P", "-c", question], capture_output=True, text=True)
    free, _, name = answer.stdout.strip().rpartition("\n")[2].partition(" ")
    return None if answer.returncode else Gpu(name, int(free))


def host_digest(device: str, *, runs_users_code: bool) -> str:
    """Identify all of this machine that a worker's results may depend on."""
    variables = worker_environment(runs_users_code=runs_users_code)
    return digest(
        [
            sys.version,
            platform.platform(),
            _installed_packages(),
            card.name if device == "cuda" and (card := gpu()) else device,
            {name: value for name, value in variables.items() if name not in PLACES},
        ]
    )


@cache
def _installed_packages() -> list[str]:
    return sorted({info.name for folder in sys.path for info in Path(folder).glob("*-info")})
