"""The model families, each read from a short description in fixtures/models/."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct

from tconform.paths import FIXTURES


class Option(Struct, frozen=True, forbid_unknown_fields=True):
    """One key of a family's config."""

    fields: tuple[str, ...]  # the fields of our description that it sets
    default: Any = UNSET  # as documented; a key without one is always written
    draw: tuple[Any, ...] = ()  # other values worth trying


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """The names under which a checkpoint keeps the weights."""

    body: str
    attention_norm: str
    attention_out: str
    mlp_norm: str
    mlp_up: str
    mlp_down: str
    final_norm: str
    mlp_gate: str | None = None


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    classes: str  # what its class names start with
    layout: Layout
    options: dict[str, Option]
    fixed: dict[str, Any] = {}

    def has(self, field: str) -> bool:
        return any(field in option.fields for option in self.options.values())


FAMILIES = {
    path.stem: msgspec.toml.decode(path.read_bytes(), type=Family)
    for path in sorted((FIXTURES / "models").glob("*.toml"))
}
EVERY = tuple(FAMILIES)
ROTARY = tuple(name for name, family in FAMILIES.items() if family.has("theta"))
WINDOWED = tuple(name for name, family in FAMILIES.items() if family.has("window"))
