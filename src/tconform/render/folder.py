"""Write a run's reports, touching no file that tconform did not write."""

import os
from itertools import count
from pathlib import Path

import msgspec

from tconform.render import common, html, junit, markdown
from tconform.results import accept
from tconform.results.schema import SIGNATURE, Results
from tconform.support.errors import Unusable
from tconform.support.files import write_whole

NAMES = ("results.json", "index.html", "summary.md", "junit.xml")


def check_writable(folder: Path) -> None:
    """Fail now, not after the long work."""
    existing = next(place for place in [folder, *folder.absolute().parents] if place.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise Unusable(f"--out {folder}: {existing} is not a folder that can be written to")
    for name in NAMES:
        check_ours(folder / name)


def check_ours(file: Path) -> None:
    if file.exists() and not _is_ours(file):
        raise Unusable(f"{file} was not written by tconform, so it will not be replaced")


def withdraw(folder: Path) -> None:
    """Delete an earlier run's reports."""
    for file in (folder / name for name in NAMES):
        if file.is_file() and _is_ours(file):
            file.unlink()


def _is_ours(file: Path) -> bool:
    with file.open("rb") as content:
        return SIGNATURE.encode() in content.read(200)


def write(results: Results, folder: Path) -> None:
    check_writable(folder)
    contents = (
        msgspec.json.encode(results),
        html.page(results).encode(),
        markdown.summary(results).encode(),
        junit.junit(results),
    )
    files = dict(zip(NAMES, contents, strict=True))
    for explanation in results.explanations:
        if explanation.reproducer:
            files[common.reproducer_name(explanation)] = explanation.reproducer.encode()
    # A reproducer's name holds a mark of its content, which tells ours from one that was edited.
    for old in folder.glob("reproducers/*.py"):
        if old.stem.endswith(common.content_mark(old.read_bytes())):
            old.unlink()
    for name, content in files.items():
        if name in NAMES or not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, content)
    if results.command == "gate" and (body := _entries(results)):
        write_whole(entries_file(folder), _heading(body) + b"\n" + body)


def entries_file(folder: Path) -> Path:
    """The first line holds a mark of the rest, so that a file that was edited is left alone."""
    for number in count(1):
        file = folder / f"accept-entries{f'-{number}' * (number > 1)}.toml"
        first, _, rest = (file.read_bytes() if file.exists() else _heading(b"")).partition(b"\n")
        if first == _heading(rest):
            break
    return file


def _entries(results: Results) -> bytes:
    return "\n".join(accept.entry_text(c) for c in results.causes if c.blocking).encode()


def _heading(body: bytes) -> bytes:
    return f"# {SIGNATURE} ({common.content_mark(body)})".encode()
