"""tconform's cache. All in it is checked when read, and made again if it has been damaged."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

from tconform.support.errors import Unusable
from tconform.support.files import from_json, to_json, write_whole

T = TypeVar("T")
Listing = dict[str, str]  # for each file of a folder, the id of its content as git computes it
_SEAL_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Verified:
    """A folder that has been found to hold exactly these files."""

    path: Path
    listing: Listing


_verified: dict[Path, Verified] = {}


def cache_folder(name: str) -> Path:
    """Return one part of the user's cache, made if need be."""
    moved = os.environ.get("TCONFORM_CACHE")
    # A folder of our own within theirs, so that pruning never meets a file of the user's.
    root = (
        Path(moved, "tconform").expanduser() if moved else platformdirs.user_cache_path("tconform")
    )
    folder = root.absolute() / name
    if os.fsencode(folder).decode(errors="replace") != str(folder) and sys.version_info >= (3, 12):
        raise Unusable(
            f"the path of the cache {folder} is not UTF-8, so Python cannot load compiled modules "
            "from it; set TCONFORM_CACHE to move it"
        )
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise Unusable(f"the cache {folder} cannot be written to; set TCONFORM_CACHE to move it")
    return folder


def load_bytes(file: Path, *, marks_use: bool = True) -> bytes | None:
    """Return what `save_bytes` saved under this name, or None if it is missing or damaged."""
    try:
        sealed = file.read_bytes()
    except FileNotFoundError:
        return None
    if marks_use:
        os.utime(file)  # what was used longest ago is dropped first
    data = sealed[_SEAL_SIZE:]
    return data if sealed[:_SEAL_SIZE] == _seal(file, data) else None


def save_bytes(file: Path, data: bytes) -> None:
    try:
        write_whole(file, _seal(file, data) + data)
    except OSError as problem:
        raise Unusable(f"{file} could not be written: {problem.strerror}") from None


def load(file: Path, kind: type[T], *, marks_use: bool = True) -> T | None:
    return from_json(data, kind) if (data := load_bytes(file, marks_use=marks_use)) else None


def save(file: Path, value: object) -> None:
    save_bytes(file, to_json(value))


def remembered(file: Path, kind: type[T], compute: Callable[[], T]) -> T:
    if (value := load(file, kind)) is None:
        save(file, value := compute())
    return value


def verified_folder(folder: Path, fill: Callable[[Path], None]) -> Verified:
    """Return the folder as `fill` makes it, filling it anew if it is missing or has changed."""
    manifest = folder.with_name(f"{folder.name}.manifest")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if folder in _verified and folder.exists():
            return _verified[folder]
        listing = load(manifest, dict[str, str])
        if listing is None or not _holds(folder, listing):
            # Named by process: an installer that outlived a killed run may still be writing.
            partial = folder.with_name(f"{folder.name}.partial{os.getpid()}")
            for leftover in [folder, *folder.parent.glob(f"{folder.name}.partial*")]:
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                save(manifest, listing := _listing_of(partial))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        _verified[folder] = Verified(folder, listing)
        return _verified[folder]


def blob_id(content: bytes) -> str:
    hasher = hashlib.sha1(b"blob %d\0" % len(content))
    hasher.update(content)
    return hasher.hexdigest()


def _holds(folder: Path, listing: Listing) -> bool:
    try:
        return folder.exists() and _listing_of(folder) == listing
    except OSError:  # such as a dangling link
        return False


def _listing_of(folder: Path) -> Listing:
    listing = {}
    for parent, subfolders, names in os.walk(folder):
        if "__pycache__" in subfolders:  # nothing vouches for it, and workers do without
            subfolders.remove("__pycache__")
            shutil.rmtree(f"{parent}/__pycache__", ignore_errors=True)
        within = f"{parent}/"[len(str(folder)) + 1 :]
        for name in names:
            with open(f"{parent}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 - twice as fast
                listing[within + name] = blob_id(file.read())
        # Python takes even an empty folder for a package.
        listing |= {f"{within}{name}/": "" for name in subfolders}
    return listing


def _seal(file: Path, data: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + data).digest()
