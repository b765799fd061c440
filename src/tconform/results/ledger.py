"""The ledger of known issues. It names and explains failures, and never hides a change."""

import re
from collections import Counter
from collections.abc import Iterable, Set
from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tconform.models.families import EVERY, FAMILIES, OTHER
from tconform.results.check_id import parse_id
from tconform.results.outcomes import CaseResult, Outcome, Status
from tconform.support.expression import Expression
from tconform.support.paths import FIXTURES

# An issue is stale once this many cases that could show it have passed, and none has shown it.
CONVINCING_PASSES = 40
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


class Issue(Symptom, frozen=True, kw_only=True):
    title: str
    kind: Literal["bug", "by-design"]
    families: tuple[str, ...] = EVERY  # without it, only those that have a reference
    releases: tuple[str, ...]  # version specifiers, any of which may hold
    link: str = ""


@cache
def issues() -> list[Issue]:
    files = sorted((FIXTURES / "known_issues").glob("*.toml"))
    tables = (msgspec.toml.decode(file.read_bytes(), type=dict[str, list[Issue]]) for file in files)
    return [issue for table in tables for issue in table["issue"]]


@cache
def issues_in(version: str) -> list[Issue]:
    """List the issues of a release. A build on the way to a release counts as that release."""
    try:
        release = Version(Version(version).base_version)
    except InvalidVersion:
        return []
    return [i for i in issues() if any(release in SpecifierSet(s) for s in i.releases)]


def explanation(version: str, check: str, traits: Set[str], outcome: Outcome) -> Issue | None:
    """Return the issue that a failure shows. Of several, the first in the ledger."""
    return next((i for i in _issues_of(version, check) if i.shown_by(check, traits, outcome)), None)


def lists(title: str, version: str, checks: Iterable[str]) -> bool:
    """Tell whether the ledger has this issue in this release, for any of these checks."""
    entries = [issue for issue in issues_in(version) if issue.title == title]
    return any(_selects(issue.check, check) for check in checks for issue in entries)


def expected_in(version: str, check: str, traits: Set[str], result: CaseResult) -> set[str]:
    """Return the titles of the issues that this case could have shown, if it passed."""
    return {
        issue.title
        for issue in _issues_of(version, check)
        if issue.concerns(check, traits) and result.status == "pass"
        if any(re.search(issue.comparison, outcome.comparison) for outcome in result.outcomes)
    }


def stale(passed: Counter[str], shown: Set[str]) -> list[str]:
    return sorted(t for t, count in passed.items() if count >= CONVINCING_PASSES and t not in shown)


@cache
def _issues_of(version: str, check: str) -> list[Issue]:
    name = parse_id(check)
    is_other = not any(map(name.is_of, FAMILIES))
    of_its_family = (
        issue
        for issue in issues_in(version)
        if any(map(name.is_of, issue.families)) or (is_other and OTHER in issue.families)
    )
    return [issue for issue in of_its_family if _selects(issue.check, check)]


@cache
def _selects(expression: str, check: str) -> bool:
    """As -k, except that a family's name stands for that family alone."""

    def holds(word: str) -> bool:
        family = word.removeprefix("[")
        return parse_id(check).is_of(family) if family in FAMILIES else word in check

    return not expression or _expression(expression).evaluate(holds)
