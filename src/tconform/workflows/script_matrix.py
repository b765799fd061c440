"""Run a user's own script or tests on each build, and say on which releases they pass."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from tconform.builds import specs
from tconform.builds.specs import Release, Spec
from tconform.results.check_id import NO_FAMILY, CheckId, as_part
from tconform.results.grouping import compare_all
from tconform.results.outcomes import ENDING, CaseResult, Outcome
from tconform.results.plugin_answer import answer
from tconform.results.schema import CheckResult, Results, SubjectResult
from tconform.results.standing import SCRIPT, Finding, Standing
from tconform.running.collect import subject_result
from tconform.running.process import Subject
from tconform.support.errors import Unusable, presentable
from tconform.workflows import project
from tconform.workflows.build_tests import ScriptTest
from tconform.workflows.session import Session


def script_matrix(
    session: Session, texts: Sequence[str], script: Path, *, every_patch: bool
) -> Results:
    options, index = session.options, session.index
    if options.selection or options.plugin or options.model:
        raise Unusable("--script goes with none of -k, --plugin and --model")
    wanted = specs.parse(texts or specs.DEFAULT_MATRIX, index, every_patch=every_patch)
    are_releases = all(isinstance(spec, Release) for spec in wanted)
    ran: dict[Spec, SubjectResult] = {}
    while wanted:
        with ThreadPoolExecutor(session.runner.pool.size) as threads:
            found = threads.map(lambda spec: _run(session, script, spec), wanted)
            ran |= dict(zip(wanted, found, strict=True))
        if are_releases:
            ran = dict(sorted(ran.items(), key=lambda item: Version(item[0].name)))
        wanted = _between_edges(list(ran.values()), index.releases) if are_releases else []

    results = session.results("matrix", [])
    results.subjects, results.scope = list(ran.values()), None
    results.arguments.append(presentable(f"--script={script}"))
    compare_all(results)
    standings = list(map(_standing, results.subjects))
    versions = {subject.name: subject.version for subject in results.subjects}
    known = list(index.known) if are_releases and not index.wheelhouse else []
    untested = [f"{s.name}: {_ending(s).detail}" for s in results.subjects if _is_skipped(s)]
    requirement = project.declared_requirement(Path.cwd())
    results.answer = answer(standings, versions, known, requirement, untested)
    if len(untested) == len(ran):
        results.problem = f"no build could be tested; {untested[0]}"
    passes = (
        f"{script} passes on {len(results.answer.passed)} of the {len(ran)} builds that ran it."
    )
    swapped = {s for subject in results.subjects for s in subject.environment.substitutions}
    passes += "".join(f"\nRan with {substitution}." for substitution in sorted(swapped))
    results.verdict = presentable(
        f"Proves nothing: {results.problem}" if results.problem else passes
    )
    return results


def _run(session: Session, script: Path, spec: Spec) -> SubjectResult:
    session.runner.progress(f"running on {spec.name}", 0, 1)
    subject = Subject(session.builds([spec])[0], shares_host=True)
    judged = ScriptTest(script.absolute(), session.options.time_limit)(subject)
    case = {
        "good": CaseResult([Outcome("the script", "pass")]),
        "bad": CaseResult([], Outcome(ENDING, "crash", detail=judged.reason)),
        "skip": CaseResult([], Outcome(ENDING, "unsupported", detail=judged.reason)),
    }[judged.verdict]
    name = str(CheckId(SCRIPT, as_part(presentable(script.stem)), NO_FAMILY))
    result = subject_result(session.runner, subject)
    result.checks = [
        CheckResult(id=name, family=NO_FAMILY, status=case.status, cases={0: case}, digests={})
    ]
    return result


def _between_edges(ran: list[SubjectResult], releases: list[Version]) -> list[Spec]:
    """Pick the middle release between any two on which the script fares otherwise."""
    middles: list[Spec] = []
    for older, newer in pairwise(ran):
        between = [v for v in releases if Version(older.name) < v < Version(newer.name)]
        if between and _state(older) != _state(newer):
            middles.append(Release(between[len(between) // 2]))
    return middles


def _ending(subject: SubjectResult) -> Outcome:
    return subject.checks[0].cases[0].ending


def _is_skipped(subject: SubjectResult) -> bool:
    return _ending(subject).status == "unsupported"


def _standing(subject: SubjectResult) -> Standing:
    (check,), ending = subject.checks, _ending(subject)
    findings = [Finding(check.id, ending)] * (ending.status == "crash")
    return Standing(subject.name, findings, {(check.id, 0)} if check.status == "pass" else set())


def _state(subject: SubjectResult) -> list[str]:
    return [subject.checks[0].status, *(finding.kind for finding in _standing(subject).findings)]
