"""Turn a survey's raw outcomes into each subject's result, with known issues named."""

import platform
from collections import Counter, defaultdict
from importlib.metadata import version

from tconform import ledger
from tconform.files import digest
from tconform.harness.catalog import Cases, Listed
from tconform.harness.causes import neighbours
from tconform.harness.process import Subject
from tconform.harness.survey import Survey
from tconform.outcomes import STAND_IN, CaseResult, worst
from tconform.results import CheckResult, Environment, Scope, SubjectResult


def subject_result(survey: Survey, subject: Subject) -> SubjectResult:
    build, results = subject.build, survey.results.get(subject, {})
    checks = [
        check_result(check, results[check.id], survey.cases, build.version)
        for check in sorted(survey.checks, key=lambda check: check.id)
        if results.get(check.id)
    ]
    ran = (
        (result for cases in results.values() for result in cases.values())
        if subject.plugin
        else ()
    )
    used_stand_in = any(o.comparison == STAND_IN for result in ran for o in result.comparisons)
    greeting = survey.pool.greetings.get(subject)
    return SubjectResult(
        name=build.name,
        version=build.version,
        digest=digest(build.files),
        device=subject.device,
        dtype=subject.dtype,
        environment=Environment(
            python=platform.python_version(),
            torch=version("torch"),
            hardware=greeting.hardware if greeting else subject.device,
            commit=build.commit,
            packages=build.packages,
            substitutions=build.substitutions + [STAND_IN] * used_stand_in,
        ),
        problem=survey.problems.get(subject),
        stale_issues=_stale_issues(build.version, checks, survey.cases),
        checks=checks,
    )


def check_result(
    check: Listed, results: dict[int, CaseResult], cases: Cases, release: str
) -> CheckResult:
    drawn = cases.first(check.id, max(results) + 1)
    issues = defaultdict(list)
    for number, result in results.items():
        for failure in result.failures:
            if issue := ledger.explanation(release, check.id, drawn[number].traits, failure):
                issues[issue.title].append((number, failure.comparison))
    return CheckResult(
        id=check.id,
        family=check.family,
        status=worst(result.status for result in results.values()),
        cases=dict(sorted(results.items())),
        digests={number: digest(drawn[number].json)[:8] for number in sorted(results)},
        issues=dict(issues),
    )


def _stale_issues(release: str, checks: list[CheckResult], cases: Cases) -> list[str]:
    passed = Counter(
        title
        for check in checks
        for number, result in check.cases.items()
        for title in ledger.expected_in(
            release, check.id, cases.nth(check.id, number).traits, result
        )
    )
    return ledger.stale(passed, {title for check in checks for title in check.issues})


def scope_of(subjects: list[SubjectResult], selection: str | None) -> Scope:
    """Say what was checked: a family of which nothing could run was not."""
    checks = (check for subject in subjects for check in subject.checks)
    return Scope(
        families=sorted({check.family for check in checks if check.status != "unsupported"}),
        selection=selection,
        devices=sorted({subject.device for subject in subjects}),
        dtypes=sorted({subject.dtype for subject in subjects}),
    )


def not_compared(subjects: list[SubjectResult]) -> list[str]:
    """Say where a build has results that the one before or after it lacks."""
    remarks = []
    for pair in neighbours(subjects):
        for one, other in (pair, pair[::-1]):
            theirs = {check.id: check.cases.keys() for check in other.checks}
            if own := [c.id for c in one.checks if c.cases.keys() - theirs.get(c.id, ())]:
                remarks.append(
                    f"{other.label} lacks results that {one.label} has for {len(own)} of its "
                    f"{len(one.checks)} checks, such as {own[0]}"
                )
    return remarks


def trouble(subjects: list[SubjectResult]) -> str | None:
    """Say what went wrong that is no verdict on a subject, if anything did."""
    for subject in subjects:
        if subject.problem:
            return subject.problem
        for check, ending in subject.errors:
            return (
                f"{check} could not be run on {subject.label}: {ending.detail} {ending.raised_in}"
            )
    return None


def why_nothing_is_proved(subjects: list[SubjectResult]) -> str | None:
    ran = any(check.status != "unsupported" for subject in subjects for check in subject.checks)
    return trouble(subjects) or (None if ran else "no selected check is supported, so none ran")
