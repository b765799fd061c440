"""`tconform repro`: write a standalone script for a failing check."""

from argparse import Namespace
from contextlib import ExitStack

from tconform.commands.session import session
from tconform.errors import Unusable
from tconform.explain.finding import Investigation
from tconform.files import write_whole
from tconform.harness import specs
from tconform.harness.causes import compare_all, name_issues
from tconform.harness.tally import why_nothing_is_proved
from tconform.model.families import USUAL
from tconform.outcomes import ENDING, Outcome
from tconform.render import folder, reproducers, terminal
from tconform.results import Difference, Results


def run(options: Namespace) -> int:
    if options.every_issue:
        return _write_every_issue(options)
    if options.output:
        folder.check_ours(options.output)
    with session(options) as current, ExitStack() as workers:
        current.settings = current.settings[:1]
        texts = [options.good, options.spec] if options.good else [options.spec]
        parsed = [specs.parse_one(text, current.index) for text in texts]
        subjects = current.subjects(current.builds(parsed))
        for profile in dict.fromkeys(["quick", options.profile]):
            current.survey.complete(subjects, profile)
            results = current.results("repro", subjects)
            if found := _failure(results, options.issue):
                break
        else:
            passes = f" and passes on {options.good}" if options.good else ""
            raise Unusable(
                why_nothing_is_proved(results.subjects)
                or f"no selected check fails on {options.spec}{passes}"
            )
        *good, bad = (workers.enter_context(current.survey.pool.worker(s)) for s in subjects)
        (check,) = (check for check in results.subjects[-1].checks if check.id == found.check)
        issue = None if good else check.issue_of(found.number, found.comparison)
        explanation = Investigation(
            found, current.survey.cases, bad, good[0] if good else None, issue
        ).explain()

    if not explanation.reproducer:
        raise Unusable(
            f"{found.check} kills its process; pass --good SPEC to write the script from"
        )
    if options.output:
        options.output.write_text(explanation.reproducer, encoding="utf-8")
        terminal.show_explanation(explanation)
        terminal.say(f"Written to {options.output}")
    else:
        terminal.say(explanation.reproducer)
    return 0


def _write_every_issue(options: Namespace) -> int:
    """Write a script for each known issue that the build shows, and a page that lists them."""
    if options.good or options.issue or options.output:
        raise Unusable("--every-issue goes with none of --good, --issue and --output")
    folder.check_ours(page := options.every_issue / "README.md")
    with session(options) as current:
        current.settings = current.settings[:1]
        subjects = current.subjects(current.builds([specs.parse_one(options.spec, current.index)]))
        current.survey.complete(subjects)
        results = current.results("repro", subjects)
        if problem := why_nothing_is_proved(results.subjects):
            raise Unusable(problem)
        name_issues(results)
        with current.survey.pool.worker(subjects[0]) as worker:
            explanations = {
                title: Investigation(found, current.survey.cases, worker, None, title).explain()
                for title in results.issues
                if (found := _failure(results, title))
            }
    files = {
        options.every_issue / reproducers.name_for(title): explanation.reproducer
        for title, explanation in explanations.items()
    } | {page: reproducers.page(results, explanations)}
    for file in files:
        folder.check_ours(file)
    options.every_issue.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        write_whole(file, text.encode())
    terminal.say(f"{len(explanations)} scripts, listed in {page}")
    return 0


def _failure(results: Results, title: str) -> Difference | None:
    """Pick a failure: one that the good build lacks, or else one that the ledger does not know."""
    if len(results.subjects) > 1:
        compare_all(results)
        causes = (
            c for c in results.causes if c.kind == "regressed" and title.lower() in c.title.lower()
        )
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
