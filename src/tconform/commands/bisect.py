"""`tconform bisect`: from two builds that differ to the release, the commit and the function."""

from argparse import Namespace
from collections.abc import Callable

from tconform.commands.session import Session, session
from tconform.errors import Unusable, presentable
from tconform.harness import specs
from tconform.harness.bisect import Bisection, Probe, commit_of
from tconform.harness.causes import compare_all
from tconform.harness.git import Repository
from tconform.harness.probes import CaseProbe, ScriptProbe
from tconform.harness.process import Subject
from tconform.harness.specs import Commit, Spec
from tconform.harness.tally import why_nothing_is_proved
from tconform.render import folder, markdown, terminal
from tconform.results import Bisected, Cause, Explanation, Results


def run(options: Namespace) -> int:
    if options.script and options.k:
        raise Unusable("give either -k or --script, not both")
    with session(options) as current:
        results = bisect(current)
    folder.write(results, options.out)
    terminal.say(markdown.bisection_report(results))
    terminal.say(f"This report, and more: {options.out}")
    if problem := next(filter(None, (bisected.problem for bisected in results.bisections)), None):
        raise Unusable(problem)
    return 0


def bisect(current: Session) -> Results:
    options = current.options
    if options.device is None:
        current.settings = [setting for setting in current.settings if setting[0] == "cpu"]
    if len(current.settings) > 1:
        raise Unusable("bisect follows one device and one dtype at a time")
    repository = options.repo and Repository(options.repo.absolute())
    good, bad = (_end(text, repository, current) for text in (options.good, options.bad))
    if good == bad:
        raise Unusable(f"--good and --bad are the same build, {good.name}")
    ends = current.subjects(current.builds([good, bad]))

    def subject(spec: Spec) -> Subject:
        return current.subjects(current.builds([spec]))[0]

    def new_bisection(probe: Probe) -> Bisection:
        def progress(name: str) -> None:
            current.survey.progress(f"trying {name}", 0, 1)

        return Bisection(
            probe, subject, current.index, repository, current.survey.pool.size, progress
        )

    if options.script:
        bisection = new_bisection(ScriptProbe(options.script.absolute(), options.time_limit))
        bisection.run(good, bad)
        results = current.results("bisect", [])
        results.bisections = [
            Bisected(title=presentable(str(options.script)), stages=bisection.stages)
        ]
    else:
        current.prepare_to_explain()
        results, causes = _regressions(current, ends)
        results.bisections = [
            _follow(current, cause, new_bisection, good, bad)
            for cause in (causes[:1] if options.k else causes)
        ]
    results.verdict = " ".join(
        markdown.headline(b.stages[-1]) for b in results.bisections if b.stages
    )
    return results


def _follow(
    current: Session,
    cause: Cause,
    new_bisection: Callable[[Probe], Bisection],
    good: Spec,
    bad: Spec,
) -> Bisected:
    case = current.survey.cases.nth(cause.example.check, cause.example.number).json
    bisection = new_bisection(CaseProbe(current.survey.pool, cause.example, case))
    try:
        nearest = map(bisection.subject, bisection.run(good, bad))
    except Unusable as problem:  # which must not cost the other causes their answers
        return Bisected(title=cause.title, stages=bisection.stages, problem=str(problem))
    explanation = None if current.options.no_explain else _explain(current, cause, *nearest)
    return Bisected(title=cause.title, stages=bisection.stages, explanation=explanation)


def _end(text: str, repository: Repository | None, current: Session) -> Spec:
    if repository and (sha := repository.commit_of(text)):
        return Commit(text, repository.path, sha)
    try:
        spec = specs.parse_one(text, current.index)
    except Unusable as problem:
        raise (
            Unusable(f"{problem}; nor is it a ref of {repository.path}") if repository else problem
        ) from None
    if repository and not commit_of(spec, repository):
        raise Unusable(f"{repository.path} has no tag or commit for {spec.name}; fetch its tags")
    return spec


def _regressions(current: Session, ends: list[Subject]) -> tuple[Results, list[Cause]]:
    """Find what passes on the good end and fails on the bad one."""
    options = current.options
    # One failing case is all that -k needs, and the first few usually hold one.
    for profile in dict.fromkeys(["quick", options.profile] if options.k else [options.profile]):
        current.survey.complete(current.with_controls(ends), profile)
        current.survey.retry_deaths(ends)
        results = current.results("bisect", ends)
        compare_all(results)
        causes = [cause for cause in results.causes if cause.blocking]
        if any(cause.kind == "regressed" for cause in causes):
            break
    if not causes:
        good, bad = (end.build.name for end in ends)
        swapped = any(cause.kind == "fixed" for cause in results.causes)
        hint = "; some fail on the good end only, so swap the two to follow those" * swapped
        problem = why_nothing_is_proved(results.subjects)
        raise Unusable(problem or f"no selected check passes on {good} and fails on {bad}{hint}")
    if not options.k and not options.no_explain:
        current.explain(results, ends)  # which merges the causes that prove to be one
        causes = [cause for cause in results.causes if cause.blocking]
    return results, causes


def _explain(current: Session, cause: Cause, good: Subject, bad: Subject) -> Explanation:
    from tconform.explain.finding import Investigation  # imports torch

    pool = current.survey.pool
    with pool.worker(good) as on_good, pool.worker(bad) as on_bad:
        return Investigation(cause.example, current.survey.cases, on_bad, on_good).explain()
