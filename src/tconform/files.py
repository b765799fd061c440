"""Make files and folders so that nobody ever sees half of one."""

import hashlib
import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from filelock import FileLock


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def made_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Return the folder, first filling it if no run has. It appears whole or not at all."""
    if not folder.exists():
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not folder.exists():
                # Named by process: an installer that outlived a killed run may still be writing.
                for leftover in folder.parent.glob(f"{folder.name}.partial*"):
                    shutil.rmtree(leftover, ignore_errors=True)
                partial = folder.with_name(f"{folder.name}.partial{os.getpid()}")
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder
