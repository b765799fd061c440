"""The Python, torch and devices that all subjects share."""

import importlib.util
import platform
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tconform.errors import Unusable
from tconform.files import digest


def require_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise Unusable("torch is not installed; run `pip install torch==2.13.0`, or use nox")


@cache
def has_cuda() -> bool:
    require_torch()
    if "+cpu" in version("torch") or not shutil.which("nvidia-smi"):
        return False  # spares the import of torch
    question = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return (
        subprocess.run([sys.executable, "-P", "-c", question], capture_output=True).returncode == 0
    )


@cache
def host_digest() -> str:
    """Identify the interpreter and every installed package, since a worker can import them all."""
    installed = {info.name for folder in sys.path[1:] for info in Path(folder).glob("*-info")}
    return digest([sys.version, platform.platform(), sorted(installed)])
