"""`tconform matrix`: survey releases, and compare each with the one before it."""

from argparse import Namespace

from tconform.commands.plugged import add_answer
from tconform.commands.session import publish, session
from tconform.errors import Unusable
from tconform.files import digest
from tconform.harness import specs
from tconform.harness.causes import compare_all
from tconform.harness.tally import not_compared, trouble, why_nothing_is_proved
from tconform.render.common import verdict
from tconform.results import Results


def run(options: Namespace) -> int:
    with session(options) as current:
        wanted = options.specs or specs.DEFAULT_MATRIX
        parsed = specs.parse(wanted, current.index, every_patch=options.every_patch)
        selected = digest([check.id for check in current.survey.checks])
        if options.shard:
            number, count = options.shard
            current.survey.checks = current.survey.checks[number - 1 :: count]
        subjects = current.subjects(current.builds(parsed))
        current.survey.complete(current.with_controls(subjects))
        current.survey.retry_deaths(current.with_controls(subjects))
        results = current.results("matrix", subjects)
        if options.shard:
            results.shards, results.sharded_checks = ([number], count), selected
        compare_all(results)
        current.explain(results, subjects)
        if options.plugin and not options.shard:
            are_releases = all(isinstance(spec, specs.Release) for spec in parsed)
            add_answer(current, results, subjects, are_releases=are_releases)
    return conclude(results, options)


def conclude(results: Results, options: Namespace, gaps: list[str] | None = None) -> int:
    """Publish the verdict. `gaps` says what could not be compared, if the caller knows better."""
    # One shard may hold no supported check while others do.
    problem = (trouble if results.shards else why_nothing_is_proved)(results.subjects)
    gaps = not_compared(results.subjects) if gaps is None else gaps
    results.problem = problem = problem or trouble(results.controls) or next(iter(gaps), None)
    results.verdict = verdict(_survey_verdict(results), results)
    publish(results, options)
    if problem:
        raise Unusable(problem)
    return 0


def _survey_verdict(results: Results) -> str:
    if len({(s.device, s.dtype) for s in results.subjects}) == len(results.subjects):
        return "One build: nothing to compare it with."
    if not results.changes:
        return "Nothing changed."
    blocking = sum(cause.blocking for cause in results.causes)
    return (
        f"Changes in {len({c.check for c in results.changes})} checks; blocking causes: {blocking}."
    )
