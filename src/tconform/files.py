"""Read the files that people write, and make ours so that nobody ever sees half of one."""

import hashlib
import os
import shutil
import threading
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from tconform.errors import Unusable

SIZE_LIMIT = 8 * 2**20  # for a file that a person writes


def read_text(path: Path) -> str:
    if path.stat().st_size > SIZE_LIMIT:
        raise Unusable(f"{path} is larger than the limit of {SIZE_LIMIT >> 20} MiB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Unusable(f"{path} is not UTF-8; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as problem:
        raise Unusable(f"{path} is not valid TOML: {problem}") from None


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
