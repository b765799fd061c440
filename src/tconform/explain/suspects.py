"""Rank the functions that a case runs and that differ between two builds."""

import filecmp
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tconform.explain.sources import Source, changed_lines, functions_in, unified_diff
from tconform.results.diff import is_as_before
from tconform.results.outcomes import Outcome
from tconform.results.schema import Function, Suspect
from tconform.running.protocol import Observed

MOST_TRIED = 60
MOST_SHOWN = 15
# Gives the failing comparison's outcome when the bad build runs with this code for the function.
Transplant = Callable[[Function, str], Outcome]


@dataclass
class _Candidate:
    function: Function
    good: Source | None
    bad: Source | None
    changed_lines_run: int
    with_good_code: Outcome | None = None


def rank(
    packages: tuple[Path, Path],
    observed: tuple[Observed, Observed],
    was: Outcome,
    now: Outcome,
    transplant: Transplant,
) -> list[Suspect]:
    """Rank by experiment: the best suspect is one whose old code brings back the old outcome."""
    candidates = sorted(_candidates(packages, observed), key=lambda c: not c.changed_lines_run)
    for candidate in [c for c in candidates if c.good and c.bad][:MOST_TRIED]:
        assert candidate.good
        candidate.with_good_code = transplant(candidate.function, candidate.good.code)
    judged = sorted(
        ((*_evidence(candidate, was, now), candidate) for candidate in candidates),
        key=lambda entry: (entry[0], not entry[2].bad, -entry[2].changed_lines_run),
    )
    return [
        Suspect(
            function=c.function, evidence=text, cures=order == 0, diff=unified_diff(c.good, c.bad)
        )
        for order, text, c in judged[:MOST_SHOWN]
    ]


def _evidence(candidate: _Candidate, was: Outcome, now: Outcome) -> tuple[int, str]:
    swapped, function = candidate.with_good_code, candidate.function
    if swapped and was.status != "crash" and is_as_before(was, swapped):
        return 0, "with its old code, the case does as it did before"
    if swapped and swapped.status == "wrong" and abs(swapped.error - now.error) > swapped.tolerance:
        return 1, "its old code changes the result"
    if now.raised_in == f"{function.file}:{function.name}":
        return 2, "the exception comes from here"
    if swapped and swapped.status == now.status and swapped.raised_in == now.raised_in:
        return 5, "its old code makes no difference by itself"
    if candidate.changed_lines_run:
        return 3, "changed lines of it ran"
    return 4, "it ran, but none of its changed lines did"


def _candidates(
    packages: tuple[Path, Path], observed: tuple[Observed, Observed]
) -> list[_Candidate]:
    ran_good, ran_bad = (dict(side.lines_run) for side in observed)
    found = []
    for function in sorted(ran_good.keys() | ran_bad.keys()):
        files = [package / function.file for package in packages]
        if all(file.exists() for file in files) and filecmp.cmp(files[0], files[1], shallow=False):
            continue
        good, bad = (functions_in(file).get(function.name) for file in files)
        if (good and good.code) != (bad and bad.code):
            sides = [(good, bad, ran_good), (bad, good, ran_bad)]
            count = sum(
                len(changed_lines(one, other) & set(ran.get(function, [])))
                for one, other, ran in sides
                if one
            )
            found.append(_Candidate(function, good, bad, count))
    return found
