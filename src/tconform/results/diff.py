"""How one subject's outcomes differ from another's, comparison by comparison."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec.structs import replace

from tconform.results.outcomes import (
    ENDING,
    FAILURES,
    SEEDED_TOKENS,
    UNBOUNDED,
    CaseResult,
    Outcome,
)
from tconform.results.schema import Difference, Kind


def classify(was: Outcome, now: Outcome) -> Kind | None:
    match was.status, now.status:
        case ("error", _) | (_, "error"):
            return None  # our fault says nothing about either subject
        case _, "unsupported" if was.status == "unsupported" or now.reason in {
            "near tie",
            "no kernel",
        }:
            return None
        case "unsupported", _:
            return "added"
        case "pass", "unsupported":
            return "removed"
        case "pass", "pass" if now.differs_from(was):
            return "differs"
        case "pass", "pass":
            well_past_noise = now.error > max(20 * was.error, now.tolerance / 4)
            return "drifted" if well_past_noise and was.comparison == now.comparison else None
        case "pass", _:
            return None if _straddles_tolerance(was, now) else "regressed"
        case _, "pass":
            return None if _straddles_tolerance(now, was) else "fixed"
        case "wrong", "wrong":
            moved = abs(now.error - was.error) > max(now.tolerance, 0.05 * was.error)
            return "changed" if moved or now.is_worse_than(was) else None
        case _:
            fails_so = signature if was.status != now.status else failure_name
            return "changed" if fails_so(was) != fails_so(now) else None


def signature(outcome: Outcome) -> str:
    """Say how it fails: wrongly, or with which exception."""
    if outcome.status != "crash":
        return outcome.status
    return "a dead process" if outcome.is_death else outcome.named


def failure_name(outcome: Outcome) -> str:
    """Name a failure in words that stay the same from case to case, and from seed to seed."""
    if outcome.is_death:
        return f"the process {outcome.named}"
    if outcome.status == "crash":
        place = outcome.raised_in.rpartition(":")[2]
        return f"{signature(outcome)} in {place}" if place else signature(outcome)
    if outcome.status == "wrong":
        return "values that are not finite" if outcome.error >= UNBOUNDED else "wrong values"
    return (outcome.named or "other values") if outcome.recorded else outcome.detail


def symptom(outcome: Outcome) -> str:
    """Return the start of an exception's message, without the sizes that vary from case to case."""
    text = re.sub(r"(?<![A-Za-z\d])\d+(?!\w)", "N", outcome.detail)
    return text if len(text) <= 80 else f"{text[:77]}..."


def is_as_before(was: Outcome, now: Outcome) -> bool:
    alike = signature(now) == signature(was)
    return alike and not now.is_worse_than(was) and not now.differs_from(was)


def side_of(found: Difference, result: CaseResult) -> Literal["was", "now"] | None:
    """Say which side of a difference a further run of its case is on, if either."""
    outcome = seen_after(found.was, result.outcome_of(found.comparison))
    if is_as_before(found.was, outcome):
        return "was"
    return "now" if signature(outcome) == signature(found.now) else None


def seen_after(was: Outcome, now: Outcome) -> Outcome:
    """A listed refusal is a pass, except in place of a comparison that worked before."""
    worked = was.status == "pass" and was.comparison != ENDING
    return replace(now, status="unsupported") if worked and now.is_refusal else now


def differences(
    check: str, before: Mapping[int, CaseResult], after: Mapping[int, CaseResult]
) -> list[Difference]:
    found = [
        difference
        for number in sorted(before.keys() & after.keys())
        for difference in _without_echoes(_of_case(check, number, before[number], after[number]))
    ]
    # A fault that now fails another way is not fixed, though some cases may no longer show it.
    morphed = {signature(d.was) for d in found if len({d.was.status, d.now.status} & FAILURES) == 2}
    return [d for d in found if not (d.kind == "fixed" and signature(d.was) in morphed)]


def _of_case(
    check: str, number: int, before: CaseResult, after: CaseResult
) -> Iterator[Difference]:
    if before == after:
        return
    earlier, later = ({o.comparison: o for o in result.comparisons} for result in (before, after))
    for name in [*(earlier | later), ENDING]:
        was, now = earlier.get(name, before.ending), later.get(name, after.ending)
        # Reaching the end is no achievement for a case that the other side stopped short of
        # comparisons: those speak for it, and they may well be wrong.
        if name == ENDING and (
            (was.status == "pass" and earlier.keys() - later.keys())
            or (now.status == "pass" and later.keys() - earlier.keys())
        ):
            continue
        if was.is_refusal and now.status == "unsupported":
            continue  # what was turned down never worked, so it cannot have been removed
        now = seen_after(was, now)
        if kind := classify(was, now):
            shown = _with_distance(was, now) if kind == "differs" else now
            yield Difference(check, number, name, kind, was, shown)


def _without_echoes(of_one_case: Iterator[Difference]) -> list[Difference]:
    """Where an invariant says which build is right, that the two differ is no further news."""
    found = list(of_one_case)
    is_decided = any(difference.kind in {"fixed", "regressed"} for difference in found)
    found = [d for d in found if not (is_decided and d.kind == "differs")]
    # Once random numbers have chosen other tokens, all that follows from those is bound to differ.
    seeded = [d for d in found if d.kind == "differs" and d.now.reason == "seeded"]
    if seeded and seeded[0].comparison.endswith(SEEDED_TOKENS):
        return [d for d in found if d not in seeded] + [replace(seeded[0], kind="drifted")]
    return found


def _with_distance(was: Outcome, now: Outcome) -> Outcome:
    assert was.recorded
    assert now.recorded
    distance = now.recorded.distance(was.recorded)
    if now.recorded.form != was.recorded.form:
        detail = f"is {now.recorded.form:.200}, and was {was.recorded.form:.200}"
    else:
        detail = f"moved by {distance:.2g} of its size"
    return replace(now, error=distance, tolerance=was.tolerance, detail=detail)


def _straddles_tolerance(passing: Outcome, failing: Outcome) -> bool:
    """Tell whether both errors are alike and only rounding put them on either side of the line."""
    return failing.status == "wrong" and failing.error < 2 * passing.error
