"""The ledger of known issues. It names and explains failures, and never hides a change."""

import re
from collections import Counter
from collections.abc import Set
from functools import cache
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tconform.models.architectures import Promise
from tconform.models.families import EVERY, FAMILIES
from tconform.results import published
from tconform.results.check_id import NO_FAMILY, parse_id
from tconform.results.outcomes import CaseResult, Outcome, Status
from tconform.support.expression import Expression
from tconform.support.paths import FIXTURES

# An issue is stale once this many cases that could show it have passed, and none has shown it.
CONVINCING_PASSES = 40
Use = Literal["ordinary", "occasional", "rare"]
_expression = cache(Expression)


class Symptom(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Picks out failing comparisons. What is left out matches anything."""

    check: str = ""  # an expression over the check's id, as for -k
    case: str = ""  # an expression over the case's traits
    comparison: str = ""  # a regular expression
    status: Status | None = None
    message: str = ""  # a regular expression, over the exception and where it was raised

    def concerns(self, check: str, traits: Set[str], comparison: str = "") -> bool:
        return (
            _selects(self.check, check)
            and (not self.case or _expression(self.case).among(traits))
            and (not comparison or bool(re.search(self.comparison, comparison)))
        )

    def shown_by(self, check: str, traits: Set[str], outcome: Outcome) -> bool:
        return (
            self.status in {None, outcome.status}
            and self.concerns(check, traits, outcome.comparison)
            and bool(re.search(self.message, f"{outcome.detail} {outcome.raised_in}"))
        )


class Issue(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """docs/known-issues.md explains the keys."""

    title: str
    kind: Literal["bug", "by-design", "limit"] = "bug"
    use: Use
    trigger: str
    raises: str = ""  # without it, the fault is silent
    link: str = ""
    needs: tuple[str, ...] = ()
    config: str = ""
    families: tuple[str, ...] = EVERY
    promises: tuple[Promise, ...] = ()
    control: dict[str, Any] = {}
    workaround: str = ""
    cure: dict[str, Any] = {}
    seen: tuple[Symptom, ...] = ()

    def __post_init__(self) -> None:
        if not (self.raises or all(symptom.comparison for symptom in self.seen)):
            raise ValueError("a silent issue must name the comparisons that show it")
        if self.workaround and not (self.cure or self.control):
            raise ValueError("a workaround needs a cure or a control, by which it is tried")

    @property
    def rank(self) -> tuple[int, bool, bool]:
        """Sort by this for the most harmful first."""
        return get_args(Use).index(self.use), self.kind == "by-design", bool(self.raises)

    @property
    def trains(self) -> bool:
        return "Trainer" in self.needs

    @property
    def nature(self) -> str:
        return f"{self.kind}, {'raises' if self.raises else 'silent'}"

    @property
    def symptoms(self) -> list[Symptom]:
        """List the failures that take its name, which must be of the kind that its witness has."""
        if self.raises:
            return [replace(seen, status="crash", message=self.raises) for seen in self.seen]
        return [replace(seen, status="wrong") for seen in self.seen]


@cache
def issues() -> dict[str, Issue]:
    """Map the name of each witness to its issue."""
    files = sorted((FIXTURES / "known_issues").glob("*.toml"))
    tables = (msgspec.toml.decode(file.read_bytes(), type=dict[str, Issue]) for file in files)
    return {name: issue for table in tables for name, issue in table.items()}


@cache
def issues_in(version: str, family: str) -> list[Issue]:
    """List the issues whose witnesses fail for this family, on the release that stands for this."""
    history = published.load()
    family = history.family_named("llama" if family == NO_FAMILY else family)
    release = history.standing_for(version, family)
    shown = {t.name for t in history.issues if release and history.shows(t, family, release)}
    return [issue for name, issue in issues().items() if name in shown]


def explanation(version: str, check: str, traits: Set[str], outcome: Outcome) -> Issue | None:
    """Return the issue that a failure shows. Of several, the first in the ledger."""
    candidates = _symptoms_of(version, check)
    return next((i for i, symptom in candidates if symptom.shown_by(check, traits, outcome)), None)


def expected_in(version: str, check: str, traits: Set[str], result: CaseResult) -> set[str]:
    """Return the titles of the issues that this case could have shown, if it passed."""
    if result.status != "pass" or published.load().has_run(version):
        return set()  # where the witnesses have run, there is nothing to doubt
    return {
        issue.title
        for issue, symptom in _symptoms_of(version, check)
        if symptom.concerns(check, traits)
        if any(re.search(symptom.comparison, outcome.comparison) for outcome in result.outcomes)
    }


def stale(passed: Counter[str], shown: Set[str]) -> list[str]:
    return sorted(t for t, count in passed.items() if count >= CONVINCING_PASSES and t not in shown)


@cache
def _symptoms_of(version: str, check: str) -> list[tuple[Issue, Symptom]]:
    return [
        (issue, symptom)
        for issue in issues_in(version, parse_id(check).family)
        for symptom in issue.symptoms
        if _selects(symptom.check, check)
    ]


@cache
def _selects(expression: str, check: str) -> bool:
    """As -k, except that a family's name stands for that family alone."""

    def holds(word: str) -> bool:
        family = word.removeprefix("[")
        return parse_id(check).is_of(family) if family in FAMILIES else word in check

    return not expression or _expression(expression).evaluate(holds)
