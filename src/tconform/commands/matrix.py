"""`tconform matrix`: survey releases, and compare each with the one before it."""

from argparse import Namespace

from tconform.commands.session import publish, session, why_nothing_is_proved
from tconform.errors import Unusable
from tconform.harness import specs
from tconform.harness.builds import prepare_all
from tconform.harness.causes import compare_all
from tconform.results import Results


def run(options: Namespace) -> int:
    with session(options) as current:
        wanted = options.specs or specs.DEFAULT_MATRIX
        parsed = specs.parse(wanted, current.index, every_patch=options.every_patch)
        if options.shard:
            number, count = options.shard
            current.survey.checks = current.survey.checks[number - 1 :: count]
        subjects = current.subjects(prepare_all(parsed, current.index))
        current.survey.complete(subjects)
        results = current.results("matrix", subjects)
        results.shards = options.shard and ([number], count)
        compare_all(results)
        current.explain(results, subjects)
    return conclude(results, options)


def conclude(results: Results, options: Namespace) -> int:
    problem = why_nothing_is_proved(results)
    if results.shards and not any(
        subject.problem or subject.errors for subject in results.subjects
    ):
        problem = None  # the other shards may hold the supported checks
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
