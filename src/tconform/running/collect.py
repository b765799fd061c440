"""Turn a runner's raw outcomes into each subject's result, with known issues named."""

import platform
from collections import Counter, defaultdict
from importlib.metadata import version

from tconform.results import ledger
from tconform.results.outcomes import STAND_IN, CaseResult, worst
from tconform.results.schema import CheckResult, Environment, SubjectResult
from tconform.results.uses import features_of
from tconform.running.cases import Cases
from tconform.running.process import Subject
from tconform.running.protocol import Listed
from tconform.running.runner import Runner
from tconform.support.files import digest


def subject_result(runner: Runner, subject: Subject) -> SubjectResult:
    build, results = subject.build, runner.results.get(subject, {})
    checks = [
        check_result(check, results[check.id], runner.cases, build.version)
        for check in sorted(runner.checks, key=lambda check: check.id)
        if results.get(check.id)
    ]
    for check in checks if subject.plugin else ():
        drawn = zip(check.cases, runner.cases.drawn(check.id, check.cases), strict=True)
        check.features = {number: features_of(check.id, case.traits) for number, case in drawn}
    ran = (
        (result for cases in results.values() for result in cases.values())
        if subject.plugin
        else ()
    )
    used_stand_in = any(o.comparison == STAND_IN for result in ran for o in result.comparisons)
    greeting = runner.pool.greetings.get(subject)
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
        problem=runner.problems.get(subject),
        stale_issues=_stale_issues(build.version, checks, runner.cases),
        checks=checks,
    )


def check_result(
    check: Listed, results: dict[int, CaseResult], cases: Cases, release: str
) -> CheckResult:
    drawn = dict(zip(results, cases.drawn(check.id, results), strict=True))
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
        digests={number: drawn[number].digest for number in sorted(results)},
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
