"""Bisect: from two builds that differ to the release, the commit and the function."""

from collections.abc import Callable
from pathlib import Path

from tconform.builds import specs
from tconform.builds.git import Repository
from tconform.builds.specs import Commit, Spec
from tconform.render import markdown
from tconform.results.blocking import Judge
from tconform.results.grouping import compare_all
from tconform.results.schema import Bisected, Cause, Explanation, Results
from tconform.results.soundness import why_nothing_is_proved
from tconform.running.process import Subject
from tconform.support.errors import Unusable, presentable
from tconform.workflows.bisection import Bisection, BuildTest, commit_of
from tconform.workflows.build_tests import CaseTest, ScriptTest
from tconform.workflows.session import Session
from tconform.workflows.upgrade import Upgrade


def bisect(
    current: Session, good_text: str, bad_text: str, script: Path | None, clone: Path | None
) -> Results:
    options = current.options
    if script and options.selection:
        raise Unusable("give either -k or --script, not both")
    if not options.devices:
        current.settings = [setting for setting in current.settings if setting[0] == "cpu"]
    if len(current.settings) > 1:
        raise Unusable("bisect follows one device and one dtype at a time")
    repository = Repository(clone.absolute()) if clone else None
    good, bad = (_end(text, repository, current) for text in (good_text, bad_text))
    if good == bad:
        raise Unusable(f"--good and --bad are the same build, {good.name}")
    if script and current.checkpoint:
        raise Unusable("give either --model or --script, not both")
    if not current.checkpoint:
        current.select([good, bad])
    ends = current.subjects(current.builds([good, bad]))

    def subject(spec: Spec) -> Subject:
        return current.subjects(current.builds([spec]))[0]

    def new_bisection(probe: BuildTest) -> Bisection:
        def progress(name: str) -> None:
            current.runner.progress(f"trying {name}", 0, 1)

        return Bisection(
            probe, subject, current.index, repository, current.runner.pool.size, progress
        )

    if script:
        bisection = new_bisection(ScriptTest(script.absolute(), options.time_limit))
        bisection.run(good, bad)
        results = current.results("bisect", [])
        results.bisections = [Bisected(title=presentable(str(script)), stages=bisection.stages)]
    elif upgrade := Upgrade.of(current, [good, bad], Judge(uses=options.uses)):
        results = upgrade.added_to(current.results("bisect", []))
        if not (tests := upgrade.build_tests()):
            raise Unusable(f"{options.model} does the same on {good.name} and on {bad.name}")
        for title, test in tests.items():
            (bisection := new_bisection(test)).run(good, bad)
            results.bisections.append(Bisected(title=title, stages=bisection.stages))
    else:
        current.prepare_to_explain()
        results, causes = _regressions(current, ends)
        results.bisections = [
            _follow(current, cause, new_bisection, good, bad)
            for cause in ([_most_widespread(causes)] if options.selection else causes)
        ]
    results.verdict = " ".join(
        dict.fromkeys(markdown.headline(b.stages[-1]) for b in results.bisections if b.stages)
    )
    results.problem = next(filter(None, (b.problem for b in results.bisections)), None)
    return results


def _most_widespread(causes: list[Cause]) -> Cause:
    return max(causes, key=lambda cause: (cause.kind == "regressed", len(cause.checks)))


def _follow(
    current: Session,
    cause: Cause,
    new_bisection: Callable[[BuildTest], Bisection],
    good: Spec,
    bad: Spec,
) -> Bisected:
    case = current.runner.cases.nth(cause.example.check, cause.example.number).choices
    bisection = new_bisection(CaseTest(current.runner.pool, cause.example, case))
    try:
        nearest = map(bisection.subject, bisection.run(good, bad))
    except Unusable as problem:  # which must not cost the other causes their answers
        return Bisected(title=cause.title, stages=bisection.stages, problem=str(problem))
    explanation = _explain(current, cause, *nearest) if current.options.explains else None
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
    for profile in dict.fromkeys(
        ["quick", options.profile] if options.selection else [options.profile]
    ):
        current.runner.complete(current.with_controls(ends), profile)
        current.runner.retry_deaths(ends)
        results = current.results("bisect", ends)
        compare_all(results, Judge(uses=options.uses), current.runner.cases.traits)
        causes = [cause for cause in results.causes if cause.blocking]
        if any(cause.kind == "regressed" for cause in causes):
            break
    if not causes:
        good, bad = (end.build.name for end in ends)
        swapped = any(cause.kind == "fixed" for cause in results.causes)
        hint = "; some fail on the good end only, so swap the two to follow those" * swapped
        problem = why_nothing_is_proved(results.subjects)
        raise Unusable(problem or f"no selected check passes on {good} and fails on {bad}{hint}")
    if not options.selection and options.explains:
        current.explain(results, ends)  # which merges the causes that prove to be one
        causes = [cause for cause in results.causes if cause.blocking]
    return results, causes


def _explain(current: Session, cause: Cause, good: Subject, bad: Subject) -> Explanation:
    from tconform.explain.finding import Investigation  # imports torch

    pool = current.runner.pool
    with pool.worker(good) as on_good, pool.worker(bad) as on_bad:
        return Investigation(cause.example, current.runner.cases, on_bad, on_good).explain()
