"""The matrix: run the checks on builds, and compare each with the one before it."""

from collections.abc import Sequence

from tconform.builds import specs
from tconform.render.common import counted, verdict
from tconform.results.blocking import Judge
from tconform.results.grouping import compare_all
from tconform.results.schema import Results
from tconform.results.soundness import not_compared, trouble, why_nothing_is_proved
from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.workflows.plugin_edges import add_answer
from tconform.workflows.plugin_needs import Needs
from tconform.workflows.session import Session
from tconform.workflows.unused import set_apart
from tconform.workflows.upgrade import Upgrade


def matrix(
    session: Session,
    texts: Sequence[str],
    *,
    every_patch: bool = False,
    shard: tuple[int, int] | None = None,
) -> Results:
    runner = session.runner
    parsed = specs.parse(texts or specs.DEFAULT_MATRIX, session.index, every_patch=every_patch)
    if shard and session.checkpoint:
        raise Unusable("--model cannot be shared out; leave out --shard")
    judge = Judge(uses=session.options.uses)
    upgrade = Upgrade.of(session, parsed, judge)
    if upgrade and not upgrade.selects_a_tiny_model(parsed):
        return concluded(upgrade.added_to(session.results("matrix", [])))
    session.select(parsed)
    selected = digest([check.id for check in runner.checks])
    if shard:
        runner.select(runner.checks[shard[0] - 1 :: shard[1]])
    subjects = session.subjects(session.builds(parsed))
    runner.complete(session.with_controls(subjects))
    runner.retry_deaths(session.with_controls(subjects))
    results = session.results("matrix", subjects)
    if shard:
        results.shards, results.sharded_checks = ([shard[0]], shard[1]), selected
    compare_all(results, judge, runner.cases.traits)
    set_apart(results, runner, subjects, judge)
    session.explain(results, subjects)
    results = upgrade.added_to(results) if upgrade else results
    if session.options.plugin:
        (needs := Needs(runner)).settle(subjects, results)
    if session.options.plugin and not shard:
        are_releases = all(isinstance(spec, specs.Release) for spec in parsed)
        add_answer(session, results, subjects, needs, are_releases=are_releases)
    return concluded(results)


def concluded(results: Results, gaps: list[str] | None = None) -> Results:
    """Add the verdict. `gaps` says what could not be compared, if the caller knows better."""
    # One shard may hold no supported check while others do.
    problem = (trouble if results.shards else why_nothing_is_proved)(results.subjects)
    gaps = not_compared(results.subjects) if gaps is None else gaps
    results.problem = (
        results.problem or problem or trouble(results.controls) or next(iter(gaps), None)
    )
    results.verdict = verdict(_headline(results), results)
    return results


def _headline(results: Results) -> str:
    if len({(s.device, s.dtype) for s in results.subjects}) == len(results.subjects):
        return "One build: nothing to compare it with."
    if not results.changes:
        passes = any(c.passes_anything for subject in results.subjects for c in subject.checks)
        return (
            "Nothing changed."
            if passes
            else "No comparison passes on any build, and each fails alike."
        )
    blocking = sum(cause.blocking for cause in results.causes)
    checks = counted(len({change.check for change in results.changes}), "check")
    return f"Changes in {checks}; blocking causes: {blocking}."
