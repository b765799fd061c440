"""Write standalone scripts for failing checks."""

from contextlib import ExitStack

from tconform.builds import specs
from tconform.explain.finding import Investigation
from tconform.models.families import USUAL
from tconform.results.grouping import compare_all, name_issues
from tconform.results.outcomes import ENDING, Outcome
from tconform.results.schema import Difference, Explanation, Results
from tconform.results.soundness import why_nothing_is_proved
from tconform.running.process import Subject
from tconform.support.errors import Unusable
from tconform.workflows.session import Session


def reproduce(session: Session, bad_text: str, good_text: str | None, title: str) -> Explanation:
    """Explain one failure of a build: one whose known issue has this in its title, if given."""
    runner = session.runner
    subjects = _subjects(session, [good_text, bad_text] if good_text else [bad_text])
    for profile in dict.fromkeys(["quick", session.options.profile]):
        runner.complete(subjects, profile)
        results = session.results("repro", subjects)
        if found := _failure(results, title):
            break
    else:
        passes = f" and passes on {good_text}" if good_text else ""
        problem = why_nothing_is_proved(results.subjects)
        raise Unusable(problem or f"no selected check fails on {bad_text}{passes}")
    (check,) = (check for check in results.subjects[-1].checks if check.id == found.check)
    issue = None if good_text else check.issue_of(found.number, found.comparison)
    with ExitStack() as workers:
        *good, bad = (workers.enter_context(runner.pool.worker(s)) for s in subjects)
        investigation = Investigation(found, runner.cases, bad, good[0] if good else None, issue)
        explanation = investigation.explain()
    if not explanation.reproducer:
        raise Unusable(
            f"no script could be written that fails as {found.check} does; if that kills its "
            "process, pass --good SPEC"
        )
    return explanation


def reproduce_every_issue(session: Session, text: str) -> tuple[Results, dict[str, Explanation]]:
    """Explain each known issue that the build shows, by its title."""
    runner, subjects = session.runner, _subjects(session, [text])
    runner.complete(subjects)
    results = session.results("repro", subjects)
    if problem := why_nothing_is_proved(results.subjects):
        raise Unusable(problem)
    name_issues(results)
    with runner.pool.worker(subjects[0]) as worker:
        return results, {
            title: Investigation(found, runner.cases, worker, None, title).explain()
            for title in results.issues
            if (found := _failure(results, title))
        }


def _subjects(session: Session, texts: list[str]) -> list[Subject]:
    session.settings = session.settings[:1]
    parsed = [specs.parse_one(text, session.index) for text in texts]
    session.select(parsed)
    return session.subjects(session.builds(parsed))


def _failure(results: Results, title: str) -> Difference | None:
    """Pick a failure: one that the good build lacks, or else one that the ledger does not know."""
    if len(results.subjects) > 1:
        compare_all(results)
        causes = (c for c in results.causes if c.blocking and title.lower() in c.title.lower())
        return next((cause.example for cause in causes), None)
    failures = [
        (check.issue_of(number, outcome.comparison) or "", check.id, number, outcome)
        for check in sorted(results.subjects[0].checks, key=lambda c: c.family not in USUAL)
        for number, result in check.cases.items()
        for outcome in result.failures
    ]
    for issue, check, number, outcome in sorted(failures, key=lambda failure: bool(failure[0])):
        if title.lower() in issue.lower():
            return Difference(
                check, number, outcome.comparison, "regressed", Outcome(ENDING, "pass"), outcome
            )
    return None
