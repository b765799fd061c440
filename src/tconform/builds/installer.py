"""Install wheels into a folder with uv, whatever the user's own uv settings say."""

import base64
import csv
import hashlib
import os
import sys
from pathlib import Path

from uv import find_uv_bin

from tconform.builds.index import Index
from tconform.builds.programs import run_tool
from tconform.support.cache import cache_folder
from tconform.support.errors import Unusable, presentable

UV = find_uv_bin()  # not later, in a thread: it relies on sysconfig, which is not thread-safe
FURTHER_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


def install(target: Path, index: Index, *arguments: str, users_own: bool = False) -> None:
    """Install these. Only the user's own packages may come from further indexes, or as source."""
    source = ["--no-index", "--find-links", str(index.wheelhouse)] if index.wheelhouse else []
    environment = {
        k: v for k, v in os.environ.items() if users_own and k.startswith(FURTHER_INDEXES)
    }
    # A wrapped line would keep the end of a URL from being recognised as a secret.
    environment["UV_NO_WRAP"] = "1"
    # uv hard-links out of its cache. In the user's, our files would be those of their own install.
    environment["UV_CACHE_DIR"] = str(cache_folder("downloads"))
    if index.url and not index.wheelhouse:
        environment["UV_DEFAULT_INDEX"] = index.url
    names = " ".join(argument for argument in arguments if not argument.startswith("-"))
    purpose = f"install {presentable(names)[:80] or 'the requirements'}"
    command: tuple[str | Path, ...] = (
        *(UV, "pip", "install", "--quiet", "--no-config"),
        *["--only-binary=:all:"] * (not users_own),
        *("--directory", target, "--python", sys.executable, "--target", target),
        *source,
        *arguments,
    )
    try:
        run_tool(purpose, *command, environment=environment)
        _verify(target)
    except Unusable:  # uv's cache may be what is damaged
        run_tool(purpose, *command, "--reinstall", environment=environment | {"UV_NO_CACHE": "1"})
        _verify(target)


def _verify(folder: Path) -> None:
    """Compare the installed files with the hashes that their wheels state."""
    for info in folder.glob("*.dist-info"):
        record = (info / "RECORD").read_text(encoding="utf-8").splitlines()
        for name, stated, _ in filter(None, csv.reader(record)):
            algorithm, _, expected = stated.partition("=")
            file = folder / name
            if expected and not (file.is_file() and _hash(file, algorithm) == expected):
                raise Unusable(f"{name} is not as the wheel of {info.stem} says that it is")


def _hash(file: Path, algorithm: str) -> str:
    found = hashlib.new(algorithm, file.read_bytes()).digest()
    return base64.urlsafe_b64encode(found).decode().rstrip("=")
