"""Compare subjects' results, and group the differences by what brought them about."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import get_args

from msgspec.structs import replace

from tconform import ledger
from tconform.errors import Unusable
from tconform.harness.diff import differences, failure_name
from tconform.outcomes import LACKS, Outcome, Status
from tconform.results import (
    Cause,
    Change,
    CheckResult,
    Difference,
    Kind,
    KnownIssue,
    Results,
    SubjectResult,
)

Acceptance = Callable[[Difference], str | None]  # gives the reason why a difference is intended


def _nothing_accepted(_found: Difference) -> str | None:
    return None


def compare_all(results: Results, accepted: Acceptance = _nothing_accepted) -> None:
    """Fill in the changes and causes, and the known issues that the results refer to."""
    results.changes, results.causes = [], []
    for before, after in neighbours(results.subjects):
        changes, causes = compare(before, after, accepted)
        results.changes += changes
        results.causes += causes
    results.causes += _between_devices(results.subjects)
    name_issues(results)


def _between_devices(subjects: list[SubjectResult]) -> Iterator[Cause]:
    """Compare each GPU run with the same build's on the CPU. That blocks nothing."""
    on_cpu = {(s.name, s.dtype): s for s in subjects if s.device == "cpu" and not s.problem}
    for subject in subjects:
        if subject.device != "cpu" and (before := on_cpu.get((subject.name, subject.dtype))):
            for cause in compare(replace(before, name=f"{before.name} on the CPU"), subject)[1]:
                if cause.blocking or cause.kind == "fixed":
                    yield replace(cause, blocking=False)


def name_issues(results: Results) -> None:
    named = {
        title for subject in results.subjects for check in subject.checks for title in check.issues
    }
    results.issues |= {
        i.title: KnownIssue(i.kind, i.link) for i in ledger.issues() if i.title in named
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
    before: SubjectResult, after: SubjectResult, accepted: Acceptance = _nothing_accepted
) -> tuple[list[Change], list[Cause]]:
    earlier = {check.id: check for check in before.checks}
    by_check: dict[tuple[str, Kind], list[Difference]] = defaultdict(list)
    by_cause: dict[tuple[Kind, Status, bool, str, bool, str | None], list[Difference]] = (
        defaultdict(list)
    )
    lasting = {i.title for i in ledger.issues_in(before.version)} & {
        i.title for i in ledger.issues_in(after.version)
    }
    for new in after.checks:
        if old := earlier.get(new.id):
            if any(
                old.digests[n] != new.digests[n] for n in old.digests.keys() & new.digests.keys()
            ):
                raise Unusable(
                    f"{before.name} and {after.name} ran different cases of {new.id}; "
                    "run both with the same --seed and the same tconform"
                )
            for found in differences(new.id, old.cases, new.cases):
                by_check[found.check, found.kind].append(found)
                issue = _issue(found, old, new)
                # An issue that both sides have cannot be why they differ.
                known = issue is not None and issue not in lasting
                title = issue if issue and known else _title(found)
                reason = accepted(found) if found.blocking else None
                by_cause[found.kind, found.now.status, found.blocking, title, known, reason].append(
                    found
                )

    step = {
        "before": before.name,
        "after": after.name,
        "device": after.device,
        "dtype": after.dtype,
    }
    changes = [
        Change(
            check=check,
            kind=kind,
            comparisons=len(found),
            blocking=any(d.blocking and not accepted(d) for d in found),
            **step,
        )
        for (check, kind), found in by_check.items()
    ]
    causes = [
        Cause(
            title=title,
            kind=kind,
            checks=list(dict.fromkeys(d.check for d in found)),
            example=max(found, key=lambda d: min(d.now.error, 0.1)),  # the first that is glaring
            blocking=blocking and not reason,
            failures=sorted({failure_name(d.now) for d in found if d.blocking}),
            accepted=reason,
            known=known,
            before=before.name,
            after=after.name,
            device=after.device,
            dtype=after.dtype,
        )
        for (kind, _, blocking, title, known, reason), found in by_cause.items()
    ]
    causes.sort(key=lambda c: (not c.blocking, get_args(Kind).index(c.kind), -len(c.checks)))
    return changes, _without_echoes(causes)


def _without_echoes(causes: list[Cause]) -> list[Cause]:
    """Fold into a regression what it did to comparisons that were failing already."""
    kept: dict[object, Cause] = {}
    for cause in causes:
        fails_so = (cause.title, cause.example.now.status, cause.accepted)
        regression = kept.get(("regressed", *fails_so)) if cause.kind == "changed" else None
        if regression is None:
            kept[(cause.kind, *fails_so) if cause.kind == "regressed" else id(cause)] = cause
        elif cause.blocking or cause.accepted:
            regression.checks += [check for check in cause.checks if check not in regression.checks]
            regression.failures = sorted({*regression.failures, *cause.failures})
    return list(kept.values())


def _issue(found: Difference, old: CheckResult, new: CheckResult) -> str | None:
    if found.kind == "fixed":
        return old.issue_of(found.number, found.was.comparison)
    return new.issue_of(found.number, found.now.comparison)


def _title(found: Difference) -> str:
    invariant = found.check.partition("[")[0]
    match found.kind:
        case "fixed":
            return _failure(found.was, invariant)
        case "added" if not found.blocking:
            return found.was.detail.removeprefix(LACKS)
        case "drifted":
            return f"larger errors in {invariant}"
        case _:
            return _failure(found.now, invariant)


def _failure(outcome: Outcome, invariant: str) -> str:
    if outcome.status == "crash" and outcome.raised_in:
        return failure_name(outcome)
    if outcome.status == "wrong":
        return f"wrong results in {invariant}"
    return outcome.detail
