"""Compare subjects' results, and group the differences by what brought them about."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from functools import cache
from typing import Any

from msgspec.structs import replace

from tconform.results import ledger
from tconform.results.blocking import Judge, Ruling, is_harmful
from tconform.results.diff import differences, failure_name
from tconform.results.harm import ranked
from tconform.results.outcomes import Status
from tconform.results.schema import (
    Cause,
    Change,
    CheckResult,
    Difference,
    Kind,
    KnownIssue,
    Results,
    SubjectResult,
)
from tconform.results.uses import features_of, rare
from tconform.results.wording import shown_by, title_of
from tconform.support.errors import Unusable

PLAIN = Judge()


Traits = Callable[[str, int], Set[str]]  # of a case, by its check and its number


def _unknown(_check: str, _number: int) -> Set[str]:
    return frozenset()


def compare_all(results: Results, judge: Judge = PLAIN, traits: Traits = _unknown) -> None:
    """Fill in the changes and causes, and the known issues that the results refer to."""
    results.changes, results.causes = [], []
    for before, after in neighbours(results.subjects):
        changes, causes = compare(before, after, judge, traits)
        results.changes += changes
        results.causes += causes
    results.causes = ranked([*results.causes, *_between_devices(results.subjects)])
    name_issues(results)


def _between_devices(subjects: list[SubjectResult]) -> Iterator[Cause]:
    """Compare each run on another device with the same build's on the CPU. That blocks nothing."""
    on_cpu = {(s.name, s.dtype): s for s in subjects if s.device == "cpu" and not s.problem}
    for subject in subjects:
        if subject.device != "cpu" and (before := on_cpu.get((subject.name, subject.dtype))):
            before = replace(before, name=f"{before.name} on the CPU")
            _, causes = compare(before, subject, Judge(across_devices=True))
            news = (c for c in causes if is_harmful(c.example) or c.kind == "fixed")
            # Each device has its own rounding and random numbers, so recorded values may differ.
            yield from (c for c in news if c.kind != "differs" and not subject.why_no_device)


def name_issues(results: Results) -> None:
    named = {
        title for subject in results.subjects for check in subject.checks for title in check.issues
    }
    results.issues |= {
        i.title: KnownIssue(i.kind, i.link) for i in ledger.issues().values() if i.title in named
    }


def neighbours(subjects: list[SubjectResult]) -> Iterator[tuple[SubjectResult, SubjectResult]]:
    """Pair each subject that ran with the one before it on the same device and dtype."""
    latest: dict[tuple[str, str], SubjectResult] = {}
    for subject in subjects:
        if not subject.problem:
            if before := latest.get((subject.device, subject.dtype)):
                yield before, subject
            latest[subject.device, subject.dtype] = subject


def compare(
    before: SubjectResult, after: SubjectResult, judge: Judge = PLAIN, traits: Traits = _unknown
) -> tuple[list[Change], list[Cause]]:
    by_check: dict[tuple[str, Kind], list[Ruling]] = defaultdict(list)
    by_cause: dict[tuple[Kind, Status, bool, str, bool, Ruling], list[Difference]] = defaultdict(
        list
    )

    @cache
    def lasting(family: str) -> set[str]:
        """An issue that both sides have cannot be why they differ."""
        sides = (ledger.issues_in(side.version, family) for side in (before, after))
        return set.intersection(*({issue.title for issue in issues} for issues in sides))

    for old, new in _shared_checks(before, after):
        for found in differences(new.id, old.cases, new.cases):
            ruling = judge.rule(found, after.device, after.dtype)
            by_check[found.check, found.kind].append(ruling)
            issue = _issue(found, old, new)
            known = issue is not None and issue not in lasting(new.family)
            title = issue if issue and known else title_of(found)
            key = (found.kind, found.now.status, is_harmful(found), title, known, ruling)
            by_cause[key].append(found)

    step: dict[str, Any] = {"before": before.name, "after": after.name}
    step |= {"device": after.device, "dtype": after.dtype}
    changes = [
        Change(
            check=check,
            kind=kind,
            comparisons=len(rulings),
            blocking=any(ruling.blocking for ruling in rulings),
            **step,
        )
        for (check, kind), rulings in by_check.items()
    ]

    @cache
    def needs(check: str, number: int) -> list[str]:
        return features_of(check, traits(check, number))

    def simplest(found: list[Difference]) -> Difference:
        def complexity(one: Difference) -> tuple[object, ...]:
            own = needs(one.check, one.number)
            return len(rare(own)), -min(one.now.error, 0.1), len(own)  # and glaring

        return min(found, key=complexity)

    causes = [
        Cause(
            title=title,
            kind=kind,
            checks=list(dict.fromkeys(d.check for d in found)),
            example=(example := simplest(found)),
            examples={d.check: shown_by(d) for d in reversed(found)}
            | {example.check: shown_by(example)},
            needs=needs(example.check, example.number),
            failures=sorted({failure_name(d.now) for d in found if harmful}),
            known=known,
            **ruling._asdict(),
            **step,
        )
        for (kind, _, harmful, title, known, ruling), found in by_cause.items()
    ]
    causes.sort(key=lambda cause: cause.kind != "regressed")
    return changes, ranked(_without_echoes(causes))


def _shared_checks(
    before: SubjectResult, after: SubjectResult
) -> Iterator[tuple[CheckResult, CheckResult]]:
    earlier = {check.id: check for check in before.checks}
    for new in after.checks:
        if old := earlier.get(new.id):
            if any(old.digests.get(n, digest) != digest for n, digest in new.digests.items()):
                raise Unusable(
                    f"{before.name} and {after.name} ran different cases of {new.id}; "
                    "run both with the same --seed and the same tconform"
                )
            yield old, new


def _without_echoes(causes: list[Cause]) -> list[Cause]:
    """Fold into a regression what it did to comparisons that were failing or unsupported before."""
    kept: dict[object, Cause] = {}
    for cause in causes:
        fails_so = (
            cause.title,
            cause.example.now.status,
            cause.accepted,
            cause.unconfirmed,
            cause.unused,
        )
        is_an_echo = cause.kind == "changed" or (cause.kind == "added" and cause.blocking)
        regression = kept.get(("regressed", *fails_so)) if is_an_echo else None
        if regression is None:
            kept[(cause.kind, *fails_so) if cause.kind == "regressed" else id(cause)] = cause
        elif cause.blocking or cause.accepted:
            regression.absorb(cause)
    return list(kept.values())


def _issue(found: Difference, old: CheckResult, new: CheckResult) -> str | None:
    if found.kind == "fixed":
        return old.issue_of(found.number, found.was.comparison)
    return new.issue_of(found.number, found.now.comparison)
