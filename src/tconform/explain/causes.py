"""Explain each blocking cause between two subjects, and merge those that prove to be one."""

from concurrent.futures import ThreadPoolExecutor

from tconform import cache
from tconform.explain.sources import functions_in
from tconform.files import digest
from tconform.harness.diff import side_of
from tconform.harness.process import Subject
from tconform.harness.survey import Survey
from tconform.harness.worker import Worker
from tconform.paths import PACKAGE
from tconform.results import Cause


def explained(causes: list[Cause], survey: Survey, good: Subject, bad: Subject) -> list[Cause]:
    ours = [path.read_bytes() for path in sorted((PACKAGE / "explain").glob("*.py"))]
    key = digest([causes, good.key, bad.key, survey.cases.key, ours])
    saved = cache.cache_folder("explanations") / key
    is_lasting = good.key and bad.key
    if is_lasting and not survey.fresh and (known := cache.load(saved, list[Cause])):
        return known
    with survey.pool.worker(good) as on_good, survey.pool.worker(bad) as on_bad:
        with ThreadPoolExecutor() as starting:
            list(starting.map(Worker.start, (on_good, on_bad)))
        causes = _explain(causes, survey, on_good, on_bad)
    if is_lasting:
        cache.save(saved, causes)
    return causes


def _explain(causes: list[Cause], survey: Survey, good: Worker, bad: Worker) -> list[Cause]:
    from tconform.explain.finding import Investigation  # imports torch

    kept: list[Cause] = []
    for number, cause in enumerate(causes):
        survey.progress(f"explaining {cause.step}", number, len(causes))
        if not cause.blocking:
            kept.append(cause)
        elif twin := next((c for c in kept if _has_same_cure(cause, c, survey, good, bad)), None):
            twin.checks += [check for check in cause.checks if check not in twin.checks]
            twin.failures = sorted({*twin.failures, *cause.failures})
            assert twin.explanation
            if not twin.known:
                twin.title = f"a change in {twin.explanation.suspects[0].function.name}"
        else:
            cause.explanation = Investigation(cause.example, survey.cases, bad, good).explain()
            kept.append(cause)
    return kept


def _has_same_cure(cause: Cause, other: Cause, survey: Survey, good: Worker, bad: Worker) -> bool:
    """Tell whether the old code that undoes the other cause undoes this one too."""
    example, suspects = cause.example, other.explanation.suspects if other.explanation else []
    alike = (cause.kind, example.now.status) == (other.kind, other.example.now.status)
    if cause.known or example.now.is_hang or not (alike and suspects and suspects[0].cures):
        return False
    function = suspects[0].function
    code = functions_in(good.subject.build.package / function.file)[function.name].code
    case = survey.cases.nth(example.check, example.number).json
    tries = (bad.run(example.check, [case], swap)[0] for swap in ([], [(function, code)]))
    return [side_of(example, result) for result in tries] == ["now", "was"]
