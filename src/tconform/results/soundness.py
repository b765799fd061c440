"""What a run covers, and what may keep it from proving anything."""

from tconform.results.check_id import NO_FAMILY
from tconform.results.grouping import neighbours
from tconform.results.schema import Scope, SubjectResult


def scope_of(subjects: list[SubjectResult], selection: str | None) -> Scope:
    """Say what was checked: a family of which nothing could run was not."""
    ran = {c.id: c.family for s in subjects for c in s.checks if c.status != "unsupported"}
    return Scope(
        families=sorted(set(ran.values()) - {NO_FAMILY}),
        checks=len(ran),
        selection=selection,
        devices=sorted({s.device for s in subjects if not s.why_no_device}),
        dtypes=sorted({subject.dtype for subject in subjects}),
    )


def not_compared(subjects: list[SubjectResult]) -> list[str]:
    """Say where a build has results that the one before or after it lacks."""
    remarks = []
    for pair in neighbours(subjects):
        for one, other in (pair, pair[::-1]):
            theirs = {check.id: check.cases.keys() for check in other.checks}
            if own := [c.id for c in one.checks if c.cases.keys() - theirs.get(c.id, ())]:
                remarks.append(
                    f"{other.label} lacks results that {one.label} has for {len(own)} of its "
                    f"{len(one.checks)} checks, such as {own[0]}"
                )
    return remarks


def trouble(subjects: list[SubjectResult]) -> str | None:
    """Say what went wrong that is no verdict on a subject, if anything did."""
    for subject in subjects:
        if subject.problem:
            return subject.problem
        for check, ending in subject.errors:
            return (
                f"{check} could not be run on {subject.label}: {ending.detail} {ending.raised_in}"
            )
    return None


def why_nothing_is_proved(subjects: list[SubjectResult]) -> str | None:
    ran = any(check.status != "unsupported" for subject in subjects for check in subject.checks)
    reason = next(
        filter(None, (s.why_no_device for s in subjects)), "no selected check is supported"
    )
    return trouble(subjects) or (None if ran else f"{reason}, so no check ran")
