"""Tell which known issues can befall a user, by their model's config and the features they use."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tconform.models.families import FAMILIES, model_type
from tconform.models.reading import read
from tconform.results.ledger import Issue
from tconform.support.expression import Expression

TIERS = ORDINARY, SOME_CONFIGS, OCCASIONAL, RARE = (
    "In ordinary use",
    "In ordinary use of some configs",
    "With less common features",
    "In rare use",
)


@dataclass(frozen=True)
class User:
    facts: frozenset[str] | None = None  # of their config, if they gave one
    uses: frozenset[str] | None = None

    def can_meet(self, issue: Issue) -> bool:
        fits = self.facts is None or not issue.config or Expression(issue.config).among(self.facts)
        return fits and (self.uses is None or self.uses.issuperset(issue.needs))

    def tier_of(self, issue: Issue) -> str:
        if issue.use == "rare":
            return RARE
        if issue.use == "occasional" and not (self.uses and issue.needs):
            return OCCASIONAL
        return SOME_CONFIGS if issue.config and self.facts is None else ORDINARY


def facts_of(config: dict[str, Any]) -> frozenset[str]:
    """Name what is true of a config, in the words of docs/known-issues.md."""
    stated = list(_stated(config))
    facts = {key for key, value in stated if value}
    facts |= {f"{key}:{_spelt(value)}" for key, value in stated}
    kinds = {value for key, value in stated if key in {"rope_type", "type"}} - {"default", None}
    facts |= {f"rope:{kind}" for kind in kinds} | ({"rope"} if kinds else set())
    has_window = "sliding_window" in facts and "use_sliding_window:false" not in facts
    if config["model_type"] in map(model_type, FAMILIES):  # whose defaults we know
        model = read(config)
        has_window, situations = model.active_window is not None, model.situations()
        facts |= {name for name in ("own-head-dim", "heads-do-not-divide") if situations[name]}
    if has_window or "sliding_window" in facts:
        facts.add("window" if has_window else "unused-window")
    return frozenset(facts)


def _stated(block: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each key with its value, those within a block for RoPE too."""
    for key, value in block.items():
        yield key, bool(value) if isinstance(value, dict | list) else value
        if isinstance(value, dict) and (key.startswith("rope_") or key.endswith("_attention")):
            yield from _stated(value)


def _spelt(value: Any) -> str:
    return json.dumps(value).strip('"').removesuffix(".0")
