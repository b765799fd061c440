"""Set apart the findings whose cases need a feature that the user does without."""

from tconform.results.blocking import Judge
from tconform.results.diff import differences
from tconform.results.schema import Cause, Results
from tconform.results.uses import unused_by_case
from tconform.running.process import Subject
from tconform.running.runner import Runner


def set_apart(results: Results, runner: Runner, subjects: list[Subject], judge: Judge) -> None:
    named = {(s.build.name, s.device, s.dtype): s for s in subjects}
    for cause in (cause for cause in results.causes if cause.blocking and judge.uses):
        good, bad = (named[name, cause.device, cause.dtype] for name in (cause.before, cause.after))
        cause.unused = _unused_feature(cause, runner, good, bad, judge)
        cause.blocking = not cause.unused
    blocking = {(c.step, check) for c in results.causes if c.blocking for check in c.checks}
    for change in results.changes:
        change.blocking &= not judge.uses or (change.step, change.check) in blocking


def _unused_feature(
    cause: Cause, runner: Runner, good: Subject, bad: Subject, judge: Judge
) -> str | None:
    """A case may have a feature by chance, so the failure must also need it when it is shrunk."""
    from tconform.explain.finding import Investigation  # imports torch

    found = [
        difference
        for check in cause.checks
        for difference in differences(
            check, runner.results[good][check], runner.results[bad][check]
        )
        if difference.kind == cause.kind
        and judge.rule(difference, cause.device, cause.dtype).blocking
    ]
    if not all(
        unused_by_case(runner.cases.nth(d.check, d.number).traits, judge.uses) for d in found
    ):
        return None
    with runner.pool.worker(good) as on_good, runner.pool.worker(bad) as on_bad:
        traits = Investigation(cause.example, runner.cases, on_bad, on_good).needed_traits()
    return next(iter(unused_by_case(traits, judge.uses)), None)
