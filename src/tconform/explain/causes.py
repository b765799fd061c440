"""Explain the most harmful causes between two subjects, and merge those that prove to be one."""

from concurrent.futures import ThreadPoolExecutor

from tconform.explain.sources import functions_in
from tconform.results.diff import side_of
from tconform.results.harm import Harm, harm_of, ranked
from tconform.results.schema import Cause
from tconform.results.uses import features_of, rare
from tconform.running.client import Worker
from tconform.running.process import Subject
from tconform.running.runner import Runner
from tconform.support import cache
from tconform.support.files import digest
from tconform.support.paths import PACKAGE


def explained(
    causes: list[Cause], runner: Runner, good: Subject, bad: Subject, count: int
) -> list[Cause]:
    """Explain so many in full. Shrink the case of any other that may turn out to be ordinary."""
    if not (count or any(map(_may_be_ordinary, causes))):
        return causes
    ours = [path.read_bytes() for path in sorted((PACKAGE / "explain").rglob("*.py"))]
    checks = [runner.cases.catalog.checks[cause.example.check].key for cause in causes]
    key = digest([causes, count, good.key, bad.key, checks, runner.cases.seed, ours])
    saved = cache.cache_folder("explanations") / key
    is_lasting = good.key and bad.key and all(checks)
    if is_lasting and not runner.fresh and (known := cache.load(saved, list[Cause])):
        return known
    with runner.pool.worker(good) as on_good, runner.pool.worker(bad) as on_bad:
        with ThreadPoolExecutor() as starting:
            list(starting.map(Worker.start, (on_good, on_bad)))
        causes = _explain(ranked(causes), runner, on_good, on_bad, count)
    if is_lasting:
        cache.save(saved, causes)
    return causes


def _may_be_ordinary(cause: Cause) -> bool:
    """Tell whether it is rare only by features that its case may have by chance."""
    return harm_of(cause) == Harm.RARE and not rare(features_of(cause.example.check, set()))


def _explain(
    causes: list[Cause], runner: Runner, good: Worker, bad: Worker, count: int
) -> list[Cause]:
    from tconform.explain.finding import Investigation  # imports torch

    kept: list[Cause] = []
    for number, cause in enumerate(causes):
        runner.progress(f"explaining {cause.step}", number, len(causes))
        if twin := next((c for c in kept if _has_same_cure(cause, c, runner, good, bad)), None):
            twin.absorb(cause)
            continue
        is_due = cause.blocking and sum(bool(other.explanation) for other in kept) < count
        if is_due or _may_be_ordinary(cause):
            investigation = Investigation(cause.example, runner.cases, bad, good)
            cause.needs = features_of(cause.example.check, investigation.needed_traits())
            cause.is_shrunk = True
            cause.explanation = investigation.explain() if is_due else None
        kept.append(cause)
    return kept


def _has_same_cure(cause: Cause, other: Cause, runner: Runner, good: Worker, bad: Worker) -> bool:
    """Tell whether the old code that undoes the other cause undoes this one too."""
    example, culprit = cause.example, other.explanation and other.explanation.culprit
    if cause.known or example.now.is_hang or not (cause.blocking and culprit):
        return False
    function = culprit.function
    code = functions_in(good.subject.build.package / function.file)[function.name].code
    case = runner.cases.nth(example.check, example.number).choices
    tries = (bad.run(example.check, [case], swap)[0] for swap in ([(function, code)], []))
    return all(
        side_of(example, one) == side for one, side in zip(tries, ["was", "now"], strict=True)
    )
