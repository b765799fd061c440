"""Merge saved runs: shards of one matrix, or runs from different machines."""

from tconform.results.diff import differences
from tconform.results.grouping import compare_all
from tconform.results.harm import ranked
from tconform.results.plugin_answer import answer, untested_of_a_plugin
from tconform.results.schema import Cause, Results, Scope, SubjectResult
from tconform.results.soundness import scope_of
from tconform.results.standing import Standing
from tconform.support.errors import Unusable


def merged(runs: list[Results]) -> Results:
    first = runs[0]
    for run in runs:
        if (run.seed, run.profile, run.arguments) != (first.seed, first.profile, first.arguments):
            raise Unusable(
                "runs with a different --seed, --profile, --plugin, --with or --config do not merge"
            )
    _check_shards(runs)
    whole = Results(
        command="matrix",
        seed=first.seed,
        profile=first.profile,
        arguments=first.arguments,
        problem=inherited_problem(runs),
        subjects=_subjects([subject for run in runs for subject in run.subjects]),
        controls=_subjects([control for run in runs for control in run.controls]),
        issues={title: issue for run in runs for title, issue in run.issues.items()},
    )
    if all(run.scope for run in runs):  # which the first results of format 1 do not state
        whole.scope = _scope(whole.subjects, [run.scope for run in runs if run.scope])
    compare_all(whole)
    if whole.controls:
        standings = list(map(Standing.of, whole.subjects, whole.controls))
        versions = {subject.name: subject.version for subject in whole.subjects}
        whole.answer = answer(standings, versions, [], None, untested_of_a_plugin(whole.subjects))
    for cause in whole.causes:
        if parts := ranked([c for run in runs for c in run.causes if _same(cause, c)]):
            cause.needs, cause.is_shrunk = parts[0].needs, parts[0].is_shrunk
            cause.explanation = next((c.explanation for c in parts if c.explanation), None)
    whole.causes = ranked(whole.causes)
    return whole


def _same(cause: Cause, other: Cause) -> bool:
    alike = (cause.step, cause.example.now.status) == (other.step, other.example.now.status)
    return alike and cause.kind == other.kind and cause.title in {other.title, *other.also}


def inherited_problem(runs: list[Results]) -> str | None:
    """What a run could not show stays unshown beside other runs."""
    problems = (problem for run in runs for problem in (run.problem, *run.uncompilable) if problem)
    return next((f"in one of the runs, {problem}" for problem in problems), None)


def _scope(subjects: list[SubjectResult], scopes: list[Scope]) -> Scope:
    whole = scope_of(subjects, None)
    if any(scope.selection for scope in scopes):
        parts = sorted({scope.selection or " or ".join(scope.families) for scope in scopes})
        whole.selection = parts[0] if len(parts) == 1 else " or ".join(f"({p})" for p in parts)
    whole.unbuilt = {name: why for scope in scopes for name, why in scope.unbuilt.items()}
    whole.unchecked = sorted({file for scope in scopes for file in scope.unchecked})
    return whole


def _check_shards(runs: list[Results]) -> None:
    if len({run.sharded_checks for run in runs if run.shards}) > 1:
        raise Unusable("these shards were run with different -k, --family or tconform versions")
    present: dict[tuple[str, int], set[int]] = {}
    for run in runs:
        if run.shards:
            numbers, count = run.shards
            for subject in run.subjects:
                present.setdefault((subject.label, count), set()).update(numbers)
    for (label, count), found in present.items():
        if missing := [f"{n}/{count}" for n in range(1, count + 1) if n not in found]:
            raise Unusable(f"missing for {label}: shard {', '.join(missing[:20])}")


def _subjects(parts: list[SubjectResult]) -> list[SubjectResult]:
    subjects: dict[str, SubjectResult] = {}
    for part in parts:
        subject = subjects.setdefault(part.label, part)
        if subject is not part:
            if subject.digest != part.digest:
                raise Unusable(f"the runs hold different builds under the name {part.label}")
            checks = {check.id: check for check in subject.checks}
            for check in part.checks:
                if checks.setdefault(check.id, check).digests != check.digests:
                    raise Unusable(f"the runs hold different cases of {check.id}")
                if differences(check.id, checks[check.id].cases, check.cases):
                    raise Unusable(f"the runs disagree about {check.id} on {part.label}")
            subject.checks = [checks[name] for name in sorted(checks)]
            subject.problem = subject.problem or part.problem
            subject.stale_issues = []  # a part cannot tell whether another has shown an issue
    return list(subjects.values())
