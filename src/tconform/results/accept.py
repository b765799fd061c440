"""Accept files: changes that are intended, each with its reason."""

import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from tconform.results.diff import failure_name
from tconform.results.outcomes import Status
from tconform.results.schema import Cause, Difference
from tconform.support.errors import Unusable
from tconform.support.files import read_toml


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    reason: str
    checks: list[str]  # ids, in which * stands for any text
    # So that accepting a removal does not accept a wrong answer.
    becomes: Status | Literal["differs"]
    failures: list[str] | None = None  # by name; if left out, any but the death of the process

    def names(self, check: str) -> bool:
        # Brackets are part of every id, so they must not open a character class.
        return any(fnmatchcase(check, p.strip().lower().replace("[", "[[]")) for p in self.checks)

    def covers(self, found: Difference) -> bool:
        now, named = found.now, self.failures
        fails_so = not now.is_death if named is None else failure_name(now) in named
        return _becomes(found) == self.becomes and fails_so and self.names(found.check)


class _File(Struct, forbid_unknown_fields=True):
    accept: list[Entry] = []


def load(path: Path) -> list[Entry]:
    try:
        entries = msgspec.convert(read_toml(path), _File).accept
    except msgspec.ValidationError as problem:
        raise Unusable(f"{path} is not an accept file: {problem}") from None
    for number, entry in enumerate(entries, start=1):
        if not entry.reason.strip():
            raise Unusable(f"{path}: entry {number} gives no reason")
    return entries


def entry_text(cause: Cause) -> str:
    """Write the entry that would accept this cause."""
    checks = "".join(f"    {_toml(check)},\n" for check in cause.checks)
    return (
        f"[[accept]]\nreason = {_toml(f'Intended: {cause.title}')}\n"
        f"becomes = {_toml(_becomes(cause.example))}\nfailures = {_toml(cause.failures)}\n"
        f"checks = [\n{checks}]\n"
    )


def _becomes(found: Difference) -> str:
    return "differs" if found.kind == "differs" else found.now.status


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
