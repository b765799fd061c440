"""Merge saved runs, or compare two. Neither needs torch."""

from pathlib import Path

from msgspec.structs import replace

from tconform.results import schema
from tconform.results.grouping import compare, name_issues
from tconform.results.harm import ranked
from tconform.results.merge import inherited_problem, merged
from tconform.results.schema import Results, SubjectResult
from tconform.results.soundness import not_compared, scope_of
from tconform.support.errors import Unusable, presentable
from tconform.workflows.matrix import concluded


def report(paths: list[Path]) -> Results:
    runs = [schema.load(path) for path in paths]
    if len(runs) == 1 and not runs[0].shards:
        return runs[0]
    _refuse_checkpoints(runs)
    return concluded(merged(runs))


def diff(first: Path, second: Path) -> Results:
    earlier, later = schema.load(first), schema.load(second)
    _refuse_checkpoints([earlier, later])
    both = Results(command="diff", seed=later.seed, profile=later.profile, subjects=[])
    gaps = []
    if problem := inherited_problem([earlier, later]):
        raise Unusable(problem)
    for before, after in _pairs(earlier, later):
        if before.name == after.name:
            before = replace(before, name=presentable(f"{before.name} in {first}"))
        if not {check.id for check in before.checks} & {check.id for check in after.checks}:
            raise Unusable(f"{before.name} and {after.name} have no check in common")
        changes, causes = compare(before, after)
        gaps += not_compared([before, after])
        both.subjects += [before, after]
        both.changes += changes
        both.causes += causes
    both.issues = earlier.issues | later.issues
    both.causes = ranked(both.causes)
    name_issues(both)
    if earlier.scope and later.scope:
        both.scope = scope_of(both.subjects, later.scope.selection or earlier.scope.selection)
    return concluded(both, gaps)


def _refuse_checkpoints(runs: list[Results]) -> None:
    if any(run.scope and run.scope.model for run in runs):
        raise Unusable(
            "a run with --model keeps only its findings, so it cannot be merged or diffed"
        )


def _pairs(earlier: Results, later: Results) -> list[tuple[SubjectResult, SubjectResult]]:
    """Pair subjects of one name, and then each run's last other one on each device and dtype."""
    settings = [{(s.device, s.dtype) for s in run.subjects} for run in (earlier, later)]
    if settings[0] & settings[1] and (odd := settings[0] ^ settings[1]):
        raise Unusable(f"only one of the two runs has results on {' in '.join(odd.pop())}")
    before, after = (
        {subject.label: subject for subject in run.subjects} for run in (earlier, later)
    )
    pairs = [(before.pop(label), after.pop(label)) for label in [*after] if label in before]
    lasts = [{(s.device, s.dtype): s for s in rest.values()} for rest in (before, after)]
    others = [(lasts[0][key], lasts[1][key]) for key in lasts[1] if key in lasts[0]]
    if pairs and (lone := (before | after).keys() - {s.label for pair in others for s in pair}):
        raise Unusable(f"the other run has no build to compare {lone.pop()} with")
    if not pairs + others:
        raise Unusable("the two runs have no device and dtype in common")
    return pairs + others
