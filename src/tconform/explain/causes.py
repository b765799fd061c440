"""Explain each blocking cause between two subjects, and merge those that prove to be one."""

from concurrent.futures import ThreadPoolExecutor

from tconform.explain.sources import functions_in
from tconform.results.diff import side_of
from tconform.results.schema import Cause
from tconform.running.client import Worker
from tconform.running.process import Subject
from tconform.running.runner import Runner
from tconform.support import cache
from tconform.support.files import digest
from tconform.support.paths import PACKAGE


def explained(causes: list[Cause], runner: Runner, good: Subject, bad: Subject) -> list[Cause]:
    ours = [path.read_bytes() for path in sorted((PACKAGE / "explain").glob("*.py"))]
    checks = [runner.cases.catalog.checks[cause.example.check].key for cause in causes]
    key = digest([causes, good.key, bad.key, checks, runner.cases.seed, ours])
    saved = cache.cache_folder("explanations") / key
    is_lasting = good.key and bad.key and all(checks)
    if is_lasting and not runner.fresh and (known := cache.load(saved, list[Cause])):
        return known
    with runner.pool.worker(good) as on_good, runner.pool.worker(bad) as on_bad:
        with ThreadPoolExecutor() as starting:
            list(starting.map(Worker.start, (on_good, on_bad)))
        causes = _explain(causes, runner, on_good, on_bad)
    if is_lasting:
        cache.save(saved, causes)
    return causes


def _explain(causes: list[Cause], runner: Runner, good: Worker, bad: Worker) -> list[Cause]:
    from tconform.explain.finding import Investigation  # imports torch

    kept: list[Cause] = []
    for number, cause in enumerate(causes):
        runner.progress(f"explaining {cause.step}", number, len(causes))
        if not cause.blocking:
            kept.append(cause)
        elif twin := next((c for c in kept if _has_same_cure(cause, c, runner, good, bad)), None):
            twin.checks += [check for check in cause.checks if check not in twin.checks]
            twin.failures = sorted({*twin.failures, *cause.failures})
            assert twin.explanation
            if not twin.known:
                twin.title = f"a change in {twin.explanation.suspects[0].function.name}"
        else:
            cause.explanation = Investigation(cause.example, runner.cases, bad, good).explain()
            kept.append(cause)
    return kept


def _has_same_cure(cause: Cause, other: Cause, runner: Runner, good: Worker, bad: Worker) -> bool:
    """Tell whether the old code that undoes the other cause undoes this one too."""
    example, suspects = cause.example, other.explanation.suspects if other.explanation else []
    alike = (cause.kind, example.now.status) == (other.kind, other.example.now.status)
    if cause.known or example.now.is_hang or not (alike and suspects and suspects[0].cures):
        return False
    function = suspects[0].function
    code = functions_in(good.subject.build.package / function.file)[function.name].code
    case = runner.cases.nth(example.check, example.number).choices
    tries = (bad.run(example.check, [case], swap)[0] for swap in ([], [(function, code)]))
    return [side_of(example, result) for result in tries] == ["now", "was"]
