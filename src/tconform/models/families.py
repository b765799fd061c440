"""The model families, each read from a short description in fixtures/models/."""

import tomllib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from tconform.models.description import Description, RopeKind
from tconform.support.paths import FIXTURES


class Option(Struct, frozen=True, forbid_unknown_fields=True):
    """One key of a family's config."""

    fields: tuple[str, ...]  # the fields of our description that it sets
    default: Any = UNSET  # as documented; a key without one is always written
    draw: tuple[Any, ...] = ()  # other values worth trying
    nullable: bool = False  # null is worth trying too


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """The names under which a checkpoint keeps the weights."""

    body: str
    attention_norm: str
    attention_out: str
    mlp_norm: str
    mlp_up: str
    mlp_down: str
    final_norm: str
    mlp_gate: str | None = None  # the same name as mlp_up where one matrix holds both
    mlp_router: str | None = None
    fused_qkv: str | None = None
    after_attention_norm: str | None = None
    after_mlp_norm: str | None = None


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    classes: str  # what its class names start with
    layout: Layout
    options: dict[str, Option]
    fixed: dict[str, Any] = {}  # fields of our description
    absent: dict[str, int] = {}  # what a config means by leaving out a key that we always write
    unmodelled: dict[str, Any] = {}  # options that the reference lacks, at values worth trying
    scalings: tuple[RopeKind, ...] = ()
    model_type: str | None = None  # if it is not the family's name
    usual: bool = False  # checked unless --family says otherwise
    needs_a_window: bool = False  # its window may be wide, but never null
    trained_length_at_top: bool = False
    recomputes_at_the_switch: bool = False  # `generate` starts over when LongRoPE's factors change

    @property
    def defaults(self) -> dict[str, Any]:
        """Return the fields of a description whose options are all at their defaults."""
        documented = (o for o in self.options.values() if o.default not in (UNSET, "derived"))
        return self.fixed | {
            field: option.default for option in documented for field in option.fields
        }

    def has(self, field: str) -> bool:
        return any(field in option.fields for option in self.options.values())


def _described(name: str) -> dict[str, Any]:
    """Read a file over the one that it is `like`, less the options that it does `without`."""
    own = tomllib.loads((FIXTURES / "models" / f"{name}.toml").read_text(encoding="utf-8"))
    merged = _described(own.pop("like")) if "like" in own else {}
    for option in own.pop("without", []):
        del merged["options"][option]
    return merged | {k: merged.get(k, {}) | v if isinstance(v, dict) else v for k, v in own.items()}


FAMILIES = {
    path.stem: msgspec.convert(_described(path.stem), Family)
    for path in sorted((FIXTURES / "models").glob("[!_]*.toml"))
}
EVERY = tuple(FAMILIES)
# Stands for each architecture that has no reference. Which those are depends on the builds.
OTHER = "other"
OTHERS = (OTHER,)
USUAL = tuple(name for name, family in FAMILIES.items() if family.usual)
ROTARY = tuple(name for name, family in FAMILIES.items() if family.has("theta"))
ROUTED = tuple(name for name, family in FAMILIES.items() if family.has("experts"))
WINDOWED = tuple(name for name, family in FAMILIES.items() if family.has("window"))


def model_type(family: str) -> str:
    return FAMILIES[family].model_type or family


def plain_model(family: str) -> Description:
    """Describe a tiny model that has every option at its default."""
    sizes: dict[str, Any] = {
        "vocab": 19,
        "layers": 2,
        "hidden": 16,
        "heads": 2,
        "kv_heads": 2,
        "head_dim": 8,
    }
    return Description(family=family, mlp_width=16, **sizes | FAMILIES[family].defaults)


def expanded(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Spell out `reference` and `all`, and give a reference family its usual name."""
    groups = {"reference": [*FAMILIES], "all": [*FAMILIES, *others]}
    groups |= {model_type(family): [family] for family in FAMILIES}
    return list(dict.fromkeys(family for name in names for family in groups.get(name, [name])))
