"""Condense the results of one release after another into timelines."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from tconform.models.families import FAMILIES
from tconform.results import ledger
from tconform.results.check_id import parse_id
from tconform.results.grouping import compare
from tconform.results.outcomes import ENDING, FAILURES, CaseResult, Outcome
from tconform.results.published import (
    ABSENT,
    HIDDEN,
    SHOWN,
    STATUS_MARKS,
    THE_FAMILY,
    UNSUPPORTED,
    Topic,
)
from tconform.results.schema import SubjectResult

Place = tuple[str, int, str]  # check, case and comparison
Key = tuple[str, str]  # title and family
_PASSED = CaseResult([])


@dataclass
class _Sightings:
    """Where each topic was seen: in which comparisons, and in which releases."""

    places: dict[Key, set[Place]] = field(default_factory=lambda: defaultdict(set))
    releases: dict[Key, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, title: str, family: str, release: str, place: Place) -> None:
        self.places[title, family].add(place)
        self.releases[title, family].add(release)


@dataclass
class Chronicle:
    """Keeps only what did not pass, so that its size is that of the faults and not of the runs."""

    checks: dict[str, str] = field(default_factory=lambda: defaultdict(str))
    unexplained: list[str] = field(default_factory=list)
    _issues: _Sightings = field(default_factory=_Sightings)
    _lacks: _Sightings = field(default_factory=_Sightings)
    _unpassed: dict[str, dict[tuple[str, int], CaseResult]] = field(default_factory=dict)
    _families: set[str] = field(default_factory=set)
    _previous: SubjectResult | None = None

    def add(self, release: SubjectResult) -> None:
        name, unpassed = release.name, {}
        self._families |= {check.family for check in release.checks}
        for check in release.checks:
            self.checks[check.id] += STATUS_MARKS[check.status]
            for title, pairs in check.issues.items():
                for pair in pairs:
                    self._issues.add(title, check.family, name, (check.id, *pair))
            for number, case in check.cases.items():
                others = [o for o in case.comparisons if o.status != "pass"]
                ending = case.ending
                if parse_id(check.id).suite == "checkpoint" and ending.is_refusal:
                    ending = Outcome(ENDING, "unsupported")  # no release to advise for that config
                if others or ending.status != "pass":
                    unpassed[check.id, number] = CaseResult(others, ending)
                for outcome in [*others, case.ending]:
                    if outcome.reason == "lacked":
                        place = (check.id, number, outcome.comparison)
                        self._lacks.add(outcome.named, check.family, name, place)
            for number, failure in check.unexplained[:1]:
                said = f"{failure.comparison}: {failure.detail}"
                self.unexplained.append(f"{name}: {check.id}, case {number}, {said}")
        self.unexplained += [f"{name}: {c}: error: {end.detail}" for c, end in release.errors]
        # Any other change has a failure or a named lack on one of its sides. A drift is taken for
        # a fault that stays within the tolerance, if the same check has regressed as well.
        changes = compare(self._previous, release)[0] if self._previous else []
        drifted, regressed = (
            {change.check for change in changes if change.kind == kind}
            for kind in ("drifted", "regressed")
        )
        self.unexplained += [f"{name}: {check} drifted" for check in sorted(drifted - regressed)]
        self._unpassed[name], self._previous = unpassed, release

    def issues(self) -> list[Topic]:
        known = {issue.title: issue for issue in reversed(ledger.issues())}
        return [
            Topic(
                title=title,
                kind=known[title].kind,
                link=known[title].link,
                timelines=self._pooled(title, lines) if self._is_shared(title) else lines,
            )
            for title, lines in self._timelines(self._issues).items()
        ]

    def lacks(self) -> list[Topic]:
        return [
            Topic(title=title, timelines={family: _bridged(line) for family, line in lines.items()})
            for title, lines in self._timelines(self._lacks).items()
            if any(ABSENT in line for line in lines.values())
        ]

    def _is_shared(self, title: str) -> bool:
        """Tell whether a fault lies in `generate`'s own code, and so is every family's."""
        seen = (places for (t, _), places in self._issues.places.items() if t == title)
        in_generate = all(
            parse_id(check).suite == "generate" for places in seen for check, *_ in places
        )
        named = " ".join(f"{i.check} {i.case}" for i in ledger.issues() if i.title == title)
        particular = (*FAMILIES, "window", "sliding", "mixed-layers")
        return in_generate and not any(word in named for word in particular)

    def _pooled(self, title: str, lines: dict[str, str]) -> dict[str, str]:
        """Let all families' cases speak for each, since a rare fault shows in few of them."""
        order = (SHOWN, ABSENT, HIDDEN, UNSUPPORTED)
        pooled = [min(marks, key=order.index) for marks in zip(*lines.values(), strict=True)]
        needs = [THE_FAMILY, *["static cache by name"] * ("static cache" in title)]

        def mark(family: str, release: str, shared: str) -> str:
            is_own = release in self._issues.releases[title, family]
            lacks = any(release in self._lacks.releases[need, family] for need in needs)
            return UNSUPPORTED if lacks and not is_own else shared

        timelines = {
            family: "".join(map(partial(mark, family), self._unpassed, pooled))
            for family in sorted(self._families)
        }
        return {family: line for family, line in timelines.items() if SHOWN in line}

    def _timelines(self, seen: _Sightings) -> dict[str, dict[str, str]]:
        timelines: dict[str, dict[str, str]] = defaultdict(dict)
        for (title, family), places in sorted(seen.places.items()):
            timelines[title][family] = "".join(
                SHOWN
                if release in seen.releases[title, family]
                else self._mark(title, release, places)
                for release in self._unpassed
            )
        return timelines

    def _mark(self, title: str, release: str, places: set[Place]) -> str:
        """Tell a release that is right from one in which the topic had no chance to show."""
        unpassed = self._unpassed[release]
        statuses = {
            unpassed.get((check, number), _PASSED).outcome_of(comparison).status
            for check, number, comparison in places
        }
        fails = statuses & FAILURES
        # A few passes among failures do not overrule a ledger that has the fault in this release.
        if fails and ledger.lists(title, release, {check for check, *_ in places}):
            return HIDDEN
        return ABSENT if "pass" in statuses else HIDDEN if fails else UNSUPPORTED


def _bridged(line: str) -> str:
    """A feature does not come or go just while crashes keep the cases from asking for it."""
    return re.sub(rf"(.)\{HIDDEN}+(?=\1)", lambda gap: gap[1] * len(gap[0]), line)
