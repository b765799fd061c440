"""`tconform matrix`: survey releases, and compare each with the one before it."""

from argparse import Namespace

from tconform.commands.plugged import add_answer
from tconform.commands.session import publish, session
from tconform.errors import Unusable
from tconform.harness import specs
from tconform.harness.causes import compare_all
from tconform.harness.tally import trouble, why_nothing_is_proved
from tconform.results import Results


def run(options: Namespace) -> int:
    with session(options) as current:
        wanted = options.specs or specs.DEFAULT_MATRIX
        parsed = specs.parse(wanted, current.index, every_patch=options.every_patch)
        if options.shard:
            number, count = options.shard
            current.survey.checks = current.survey.checks[number - 1 :: count]
        subjects = current.subjects(current.builds(parsed))
        current.survey.complete(current.with_controls(subjects))
        results = current.results("matrix", subjects)
        results.shards = options.shard and ([number], count)
        compare_all(results)
        current.explain(results, subjects)
        if options.plugin and not options.shard:
            are_releases = all(isinstance(spec, specs.Release) for spec in parsed)
            add_answer(current, results, subjects, are_releases=are_releases)
    return conclude(results, options)


def conclude(results: Results, options: Namespace) -> int:
    # One shard may hold no supported check while others do.
    problem = (trouble if results.shards else why_nothing_is_proved)(results.subjects)
    problem = problem or trouble(results.controls)
    results.verdict = f"Proves nothing: {problem}" if problem else _survey_verdict(results)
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
