"""Read the files that people write, and make ours so that nobody ever sees half of one."""

import hashlib
import json
import os
import threading
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tconform.support.errors import Unusable

T = TypeVar("T")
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
    except RecursionError:
        raise Unusable(f"{path} is nested too deeply to be read") from None


def digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:20]


def to_json(value: object) -> bytes:
    """Encode a value that may hold paths, whose names need not be UTF-8."""
    return json.dumps(msgspec.to_builtins(value, order="sorted"), separators=(",", ":")).encode()


def from_json(data: bytes | str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(data), kind, str_keys=True)


def write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
