"""Planted faults and harmless refactors, each applied to a copy of a release."""

from dataclasses import replace

import msgspec
from msgspec import Struct

from tconform.builds import trees
from tconform.builds.build import Build
from tconform.explain.sources import definitions
from tconform.support.cache import blob_id
from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.support.paths import FIXTURES
from tconform.support.syntax import parse


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    release: str
    file: str
    function: str
    old: str  # occurs once in the function
    new: str
    effect: str
    consistent: bool = False  # all code paths still agree with one another
    undoes: str = ""  # the upstream commit or pull request, if it brings back a real fault
    witness: str = ""  # a script that passes on the release and fails on the copy
    group: str = ""  # the name of its file

    @property
    def family(self) -> str | None:
        """Name the family whose own file is edited."""
        folder, _, rest = self.file.partition("/")
        return rest.partition("/")[0] if folder == "models" else None

    @property
    def harmless(self) -> bool:
        return self.group == "harmless"


def load(names: list[str]) -> list[Edit]:
    """Return the edits with these names or in these groups, or all."""
    edits = [
        msgspec.structs.replace(edit, group=file.stem)
        for file in sorted((FIXTURES / "faults").glob("*.toml"))
        for edit in msgspec.toml.decode(file.read_bytes(), type=dict[str, list[Edit]])["edit"]
    ]
    if unknown := set(names) - {word for edit in edits for word in (edit.name, edit.group)}:
        raise Unusable(f"there is no planted edit or group named {unknown.pop()!r}")
    return [edit for edit in edits if not names or {edit.name, edit.group} & set(names)]


def edited_source(edit: Edit, source: str) -> str:
    lines = source.splitlines(keepends=True)
    for name, node in definitions(parse(source)):
        body = "".join(lines[node.lineno - 1 : node.end_lineno])
        if name == edit.function and body.count(edit.old) == 1:
            lines[node.lineno - 1 : node.end_lineno] = [body.replace(edit.old, edit.new)]
            return "".join(lines)
    raise Unusable(f"{edit.name}: {edit.old!r} does not occur exactly once in {edit.function}")


def applied(edit: Edit, release: Build) -> Build:
    """Return a copy of the release with the edit. The release's own files are only read."""
    root, dependencies = release.folders
    path = f"transformers/{edit.file}"
    content = edited_source(edit, (root / path).read_text(encoding="utf-8")).encode()
    files = release.files | {edit.file: blob_id(content)}
    copy = trees.snapshot(
        {f"transformers/{name}": blob for name, blob in files.items()},
        lambda paths: (content if p == path else (root / p).read_bytes() for p in paths),
    ).path
    return replace(
        release,
        name=edit.name,
        package=copy / "transformers",
        folders=(copy, dependencies),
        digest=digest([copy.name, release.digest]),
        files=files,
    )
