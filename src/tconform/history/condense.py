"""Condense the results of one release after another into timelines."""

from collections import defaultdict
from dataclasses import dataclass, field

from tconform import ledger
from tconform.harness.causes import compare
from tconform.history.record import ABSENT, HIDDEN, SHOWN, STATUS_MARKS, UNSUPPORTED, Topic
from tconform.model.families import FAMILIES
from tconform.outcomes import LACKS, CaseResult
from tconform.results import SubjectResult

Place = tuple[str, int, str]  # check, case and comparison
Key = tuple[str, str]  # title and family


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
    _has_family: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    _previous: SubjectResult | None = None

    def add(self, release: SubjectResult) -> None:
        name, unpassed = release.name, {}
        supported = {check.family for check in release.checks if check.status != "unsupported"}
        for family in {check.family for check in release.checks}:
            self._has_family[family].append(family in supported)
        for check in release.checks:
            self.checks[check.id] += STATUS_MARKS[check.status]
            for title, pairs in check.issues.items():
                for pair in pairs:
                    self._issues.add(title, check.family, name, (check.id, *pair))
            for number, case in check.cases.items():
                others = [o for o in case.comparisons if o.status != "pass"]
                if others or case.ending.status != "pass":
                    unpassed[check.id, number] = CaseResult(others, case.ending)
                for outcome in [*others, case.ending]:
                    if outcome.detail.startswith(LACKS):
                        place = (check.id, number, outcome.comparison)
                        self._lacks.add(outcome.detail[len(LACKS) :], check.family, name, place)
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
                timelines=self._pooled(lines) if self._is_shared(title) else lines,
            )
            for title, lines in self._timelines(self._issues).items()
        ]

    def lacks(self) -> list[Topic]:
        return [
            Topic(title=title, timelines=lines)
            for title, lines in self._timelines(self._lacks).items()
            if any(ABSENT in line for line in lines.values())
        ]

    def _is_shared(self, title: str) -> bool:
        """Tell whether a fault lies in `generate`'s own code, and so is every family's."""
        seen = (places for (t, _), places in self._issues.places.items() if t == title)
        in_generate = all(check.startswith("generate/") for places in seen for check, *_ in places)
        named = " ".join(f"{i.check} {i.case}" for i in ledger.issues() if i.title == title)
        return in_generate and not any(word in named for word in (*FAMILIES, "window", "sliding"))

    def _pooled(self, lines: dict[str, str]) -> dict[str, str]:
        """Let all families' cases speak for each, since a rare fault shows in few of them."""
        order = (SHOWN, ABSENT, HIDDEN, UNSUPPORTED)
        pooled = [min(marks, key=order.index) for marks in zip(*lines.values(), strict=True)]
        timelines = {
            family: "".join(
                mark if there else UNSUPPORTED for mark, there in zip(pooled, exists, strict=True)
            )
            for family, exists in sorted(self._has_family.items())
        }
        return {family: line for family, line in timelines.items() if SHOWN in line}

    def _timelines(self, seen: _Sightings) -> dict[str, dict[str, str]]:
        timelines: dict[str, dict[str, str]] = defaultdict(dict)
        for (title, family), places in sorted(seen.places.items()):
            timelines[title][family] = "".join(
                SHOWN if release in seen.releases[title, family] else self._mark(release, places)
                for release in self._unpassed
            )
        return timelines

    def _mark(self, release: str, places: set[Place]) -> str:
        """Tell a release that is right from one in which the topic had no chance to show."""
        mark = UNSUPPORTED
        for check, number, comparison in places:
            case = self._unpassed[release].get((check, number))
            status = case.outcome_of(comparison).status if case else "pass"
            if status == "pass":
                return ABSENT
            mark = mark if status == "unsupported" else HIDDEN
        return mark
