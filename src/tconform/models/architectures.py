"""What fixtures/architectures/ says of the architectures that have no reference."""

import re
import tomllib
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tconform.support.paths import FIXTURES

FOLDER = FIXTURES / "architectures"
Promise = Literal[
    "text",  # without which it is not checked at all
    "causality",
    "default cache",
    "generate",
    "beam search",
    "guessing ahead",
    "chunked prefill",
    "padding",
    "left padding",
    "position_ids",
    "embeddings",
    "shifted labels",
]


class ByDesign(Struct, frozen=True, forbid_unknown_fields=True):
    families: list[str]
    lacks: list[Promise]
    reason: str


def tiny_size(key: str, size: int) -> int | None:
    """Return the value that this key has in a tiny model, if there is a rule for it."""
    sizes = _table("sizes")
    for pattern, ceiling in sizes["ceilings"]:
        if re.fullmatch(pattern, key):
            return min(size, int(ceiling))
    return next((tiny for pattern, tiny in sizes["rules"] if re.fullmatch(pattern, key)), None)


def other_value(table: str, key: str, values: dict[str, Any]) -> dict[str, Any] | None:
    """Return the keys that give this option another value, if this table of options has one."""
    value = values[key]
    for entry in (e for e in _table("options")[table] if e.get("beside", key) in values):
        if re.fullmatch(entry["key"], key) and value in entry.get("from", [value]):
            other = None if entry.get("to") == "null" else entry.get("to")
            change: dict[str, Any] = entry.get("sets") or {key: other, **entry.get("with", {})}
            return change if change.get(key, "unset") != value else None
    return None


def overrides(model_type: str, attempt: int) -> dict[str, Any]:
    """Return the keys to set in this attempt at a tiny config; none once they are used up."""
    found = _table("overrides").get(model_type, [])
    return next(iter((found if isinstance(found, list) else [found])[attempt:]), {})


@cache
def by_design(family: str) -> dict[str, str]:
    """Map what the family does not promise to the reason for that."""
    entries = msgspec.convert(_table("by_design")["by_design"], list[ByDesign])
    return {lack: e.reason for e in entries if family in e.families for lack in e.lacks}


@cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
