"""Tell the owner of a plug-in, or of a script, on which releases it is right."""

from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from tconform.results.outcomes import STAND_IN
from tconform.results.patterns import RIGHT, Patterns, cover, works_without_features
from tconform.results.schema import Answer, Span, SubjectResult
from tconform.results.standing import Standing


def answer(
    standings: list[Standing],
    versions: dict[str, str],
    known: list[Version],
    requirement: Requirement | None,
    untested: list[str],
) -> Answer:
    """`versions` has the version of each standing's build, and `known` lists all releases."""
    patterns = Patterns(standings)
    failed = [standing.name for standing in standings if patterns.unexcepted(standing)]
    passed = [s.name for s in standings if s.is_ever_right and s.name not in failed]
    run = [version for version in known if str(version) in versions]
    if skipped := sum(run[0] < v < run[-1] and v not in run for v in known) if run else 0:
        untested = [f"{skipped} releases between {run[0]} and {run[-1]}", *untested]
    if masked := max(standing.masked for standing in standings):
        untested = [*untested, f"cases that stock transformers fails too, in up to {masked} checks"]
    return Answer(
        spans=[_span([*alike], patterns) for _, alike in groupby(standings, patterns.state)],
        everywhere=list(dict.fromkeys(finding.words for finding in patterns.constant.values())),
        exceptions={feature: example.words for feature, example in patterns.exceptions.items()},
        passed=passed,
        specifier=specifier([v for v in known if str(v) in passed], known),
        requirement=str(requirement) if requirement else None,
        admitted=[
            name
            for name in failed
            if requirement and requirement.specifier.contains(versions[name], prereleases=True)
        ],
        untested=untested,
    )


def _span(alike: list[Standing], patterns: Patterns) -> Span:
    roots, (state, *_) = patterns.roots(alike[0]), patterns.state(alike[0])
    shown = {feature for s in alike for finding in s.findings for feature in finding.features}
    if state == RIGHT and (features := [f for f in patterns.exceptions if f in shown]):
        state += f", except with {', '.join(features)}"
    cause = "; otherwise ".join(root.words for root in roots)
    is_inert = any(root.failure.status == "inert" for root in roots)
    if roots and not is_inert and all(map(works_without_features, alike)):
        findings = [finding for standing in alike for finding in standing.findings]
        cause = f"right, except with {', '.join(cover(findings))}; unlike other releases: {cause}"
    return Span(
        first=alike[0].name,
        last=alike[-1].name,
        cause=cause or state,
        fails=bool(roots),
        crashes_in=next((root.check for root in roots if root.failure.status == "crash"), None),
    )


def specifier(passed: list[Version], known: list[Version]) -> str | None:
    """Write a specifier that admits these releases, and no other that exists or may come."""
    if len(passed) < 2:
        return f"=={passed[0]}" if passed else None
    clauses = [f">={passed[0]}", f"<={passed[-1]}"]
    inside = [version for version in known if passed[0] <= version <= passed[-1]]
    for (major, minor, *_), patches in groupby(inside, lambda version: version.release[:2]):
        own = list(patches)
        left_out = [f"!={version}" for version in own if version not in passed]
        clauses += [f"!={major}.{minor}.*"] if len(left_out) == len(own) else left_out
    return ",".join(clauses)


def untested_of_a_plugin(subjects: list[SubjectResult]) -> list[str]:
    endings = (case.ending for s in subjects for check in s.checks for case in check.cases.values())
    lines = sorted({ending.detail for ending in endings if ending.reason == "declined"})
    lines.append("other heads, continuous batching, Trainer, and copying or resizing the model")
    settings = sorted({f"{subject.device} in {subject.dtype}" for subject in subjects})
    lines.append(f"anything but {', '.join(settings)}")
    stand_ins = {
        s for subject in subjects for s in subject.environment.substitutions if s == STAND_IN
    }
    return lines + [f"the real kernels: it ran on {stand_in}" for stand_in in stand_ins]
