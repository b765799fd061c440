"""Snapshots of source trees, named by their content.

A worker imports from a snapshot, so that an edit during a run cannot reach a stored result. Each
distinct file is kept once; a snapshot is a folder of hard links.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from tconform.support.cache import Listing, Verified, blob_id, cache_folder, verified_folder
from tconform.support.files import digest, write_whole

Reader = Callable[[list[str]], Iterable[bytes]]  # gives the content of these paths
EMPTY = blob_id(b"")


def package_files(package: Path) -> Iterator[tuple[str, bytes]]:
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        within = Path("transformers", os.path.relpath(folder, package)).as_posix()
        for name in names:
            if (path := Path(folder, name)).is_file():  # not an editor's dangling lock link
                yield f"{within}/{name}", path.read_bytes()


def listing_of(files: Iterable[tuple[str, bytes]]) -> Listing:
    return {path: blob_id(content) for path, content in files}


def snapshot_of(files: dict[str, bytes]) -> Verified:
    return snapshot(listing_of(files.items()), lambda paths: (files[path] for path in paths))


def snapshot(listing: Listing, read: Reader) -> Verified:
    blobs = cache_folder("blobs")

    def is_whole(blob: str) -> bool:
        return (blobs / blob).is_file() and blob_id((blobs / blob).read_bytes()) == blob

    def fill(target: Path) -> None:
        # A file that is written twice vanishes under whoever is linking to the first one.
        with FileLock(f"{blobs}/lock"):
            missing = {blob: path for path, blob in listing.items() if not is_whole(blob)}
            for blob, content in zip(missing, read(list(missing.values())), strict=True):
                write_whole(blobs / blob, content)
        for folder in {path.rpartition("/")[0] for path in listing}:
            (target / folder).mkdir(parents=True, exist_ok=True)
        for path, blob in listing.items():
            if blob == EMPTY:  # so common that it would reach the limit on links
                (target / path).touch()
            else:
                os.link(f"{blobs}/{blob}", f"{target}/{path}")

    return verified_folder(cache_folder("trees") / digest(listing), fill)
