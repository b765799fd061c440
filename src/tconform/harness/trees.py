"""Snapshots of source trees, named by their content.

A worker imports from a snapshot, so that an edit during a run cannot reach a stored result and no
bytecode is ever stale. Each distinct file is kept once; a snapshot is a folder of hard links.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from tconform.files import digest, made_once, write_whole
from tconform.paths import cache_folder

Listing = dict[str, str]  # path within the snapshot -> id of its content, as git computes it
Reader = Callable[[list[str]], Iterable[bytes]]  # gives the content of these paths


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def package_files(package: Path) -> Iterator[tuple[str, bytes]]:
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        within = Path("transformers", os.path.relpath(folder, package)).as_posix()
        for name in names:
            if (path := Path(folder, name)).is_file():  # not an editor's dangling lock link
                yield f"{within}/{name}", path.read_bytes()


def content_digest(package: Path) -> str:
    return digest({path: blob_id(content) for path, content in package_files(package)})


def snapshot_of(files: dict[str, bytes]) -> Path:
    listing = {path: blob_id(content) for path, content in files.items()}
    return snapshot(listing, lambda paths: (files[path] for path in paths))


def snapshot(listing: Listing, read: Reader) -> Path:
    blobs = cache_folder("blobs")

    def fill(target: Path) -> None:
        # A file that is written twice vanishes under whoever is linking to the first one.
        with FileLock(f"{blobs}/lock"):
            stored = {entry.name for entry in os.scandir(blobs)}
            missing = {blob: path for path, blob in listing.items() if blob not in stored}
            for blob, content in zip(missing, read(list(missing.values())), strict=True):
                write_whole(blobs / blob, content)
        for folder in {path.rpartition("/")[0] for path in listing}:
            (target / folder).mkdir(parents=True, exist_ok=True)
        for path, blob in listing.items():
            if blob == EMPTY:  # so common that it would reach the limit on links
                (target / path).touch()
            else:
                os.link(f"{blobs}/{blob}", f"{target}/{path}")

    return made_once(cache_folder("trees") / digest(listing), fill)


EMPTY = blob_id(b"")
