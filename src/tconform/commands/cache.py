"""`tconform cache`: show the cache, and prune it."""

import os
import shutil
from argparse import Namespace
from pathlib import Path

from rich.filesize import decimal

from tconform.cache import cache_folder
from tconform.render import terminal

REMADE_OFFLINE = {
    "results": "outcomes of cases",
    "explanations": "shrunk cases, reproducers and suspects",
    "cases": "drawn cases",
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


def run(options: Namespace) -> int:
    parts = REMADE_OFFLINE | DOWNLOADED
    if options.action == "prune":
        for name in parts if options.all else REMADE_OFFLINE:
            shutil.rmtree(cache_folder(name))
    terminal.say(str(cache_folder("index").parent))
    counted: set[int] = set()
    for name, holds in parts.items():
        terminal.say(f"  {name:<14}{decimal(_size(cache_folder(name), counted)):>10}  {holds}")
    return 0


def _size(folder: Path, counted: set[int]) -> int:
    """Add up the files, each hard-linked one only once."""
    files = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(folder) for name in names)
    sizes = {file.st_ino: file.st_size for file in files if file.st_ino not in counted}
    counted.update(sizes)
    return sum(sizes.values())
