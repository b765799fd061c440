"""Keep the cache under its limit, by dropping what was used longest ago.

Every run holds a shared lock, and dropping takes the lock alone. So nothing is dropped from under a
running job: the last run to end does it.
"""

import fcntl
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tconform.support.cache import cache_folder
from tconform.support.errors import Unusable

DEFAULT_GIB = 10
LOOK_EVERY = 3600  # seconds; measuring a full cache takes a few
REMADE_OFFLINE = {
    "results": "outcomes of cases",
    "explanations": "shrunk cases, reproducers and suspects",
    "cases": "drawn cases",
    "blueprints": "tiny configs of the architectures that have no reference",
    "trees": "snapshots of source trees and commits",
    "blobs": "the files of those snapshots",
    "bytecode": "compiled modules",
    "wheels": "unpacked local wheels",
}
DOWNLOADED = {
    "releases": "releases of transformers",
    "dependencies": "their dependencies, and packages from --with",
    "downloads": "the wheels of both, unpacked",
    "remotes": "fetched commits",
    "index": "the list of releases",
}
# These hold a second link to the files of other parts, and only spare the next fetch or copy.
LINKS = ("blobs", "downloads")


def limit() -> float:
    text = os.environ.get("TCONFORM_CACHE_GIB") or str(DEFAULT_GIB)
    if not text.replace(".", "", 1).isdecimal():
        raise Unusable(f"TCONFORM_CACHE_GIB is {text!r}, and must be a number of GiB")
    return float(text) * 2**30


@contextmanager
def in_use() -> Iterator[None]:
    most = limit()
    with _lock_file().open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    stamp = cache_folder("locks") / f"measured for {most:.0f}"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > LOOK_EVERY:
        # What cannot be dropped stays. That must not cost the run its verdict.
        with suppress(OSError), alone() as is_alone:
            if is_alone:
                stamp.touch()
                _shrink_to(most)


@contextmanager
def alone() -> Iterator[bool]:
    """Keep other runs waiting, unless one is under way."""
    with _lock_file().open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


def size_of(path: Path, counted: set[int]) -> int:
    """Add up the files that are not counted yet, so that each hard-linked one counts once."""
    below = (f"{parent}/{name}" for parent, _, names in os.walk(path) for name in names)
    files = map(os.lstat, below if path.is_dir() else [str(path)])
    sizes = {file.st_ino: file.st_size for file in files if file.st_ino not in counted}
    counted.update(sizes)
    return sum(sizes.values())


def _lock_file() -> Path:
    return cache_folder("locks") / "running"


def _shrink_to(most: float) -> None:
    entries = defaultdict(list)  # a folder goes together with its manifest and its lock
    for part in (REMADE_OFFLINE | DOWNLOADED).keys() - LINKS:
        for path in cache_folder(part).iterdir():
            entries[part, path.name.removesuffix(".manifest").removesuffix(".lock")].append(path)
    counted, size = set[int](), 0
    for paths in sorted(entries.values(), key=_last_use, reverse=True):
        size += sum(size_of(path, counted) for path in paths)
        for path in paths if size > most else ():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if size + sum(size_of(cache_folder(part), counted) for part in LINKS) > most:
        for part in LINKS:
            shutil.rmtree(cache_folder(part))


def _last_use(paths: list[Path]) -> float:
    return max(path.lstat().st_mtime for path in paths)
