"""Tell a plug-in's owner on which releases it is right."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from tconform.results.blame import own_failures
from tconform.results.check_id import parse_id
from tconform.results.outcomes import STAND_IN, Outcome
from tconform.results.schema import Answer, Span, SubjectResult

# The more basic the suite, the likelier that its failure is the root of the others.
BASIC_FIRST = ("forward", "mask", "rope", "cache", "generate", "training", "checkpoint")
RIGHT, UNTESTED = "right", "nothing that it supports could be run"


@dataclass(frozen=True)
class Finding:
    check: str
    failure: Outcome

    @property
    def invariant(self) -> str:
        return parse_id(self.check).invariant

    @property
    def kind(self) -> str:
        """Say how it fails, in words that stay the same from one release to the next."""
        if self.failure.status == "wrong":
            return "silently wrong"
        return re.sub(r"\d+", "N", self.failure.detail)[:60]

    @property
    def words(self) -> str:
        if self.failure.status == "wrong":
            return f"silently wrong in {self.check}"
        if self.failure.status == "crash":
            return f"crashes in {self.check}: {self.failure.detail}"
        under = " under sdpa" * ("sdpa" in parse_id(self.check).parameters)
        return f"inert{under}: {self.failure.detail}"


@dataclass
class Standing:
    """How the plug-in fares on one release."""

    name: str
    findings: list[Finding]  # the plug-in's own, the most basic first
    ran: set[str]  # invariants

    @classmethod
    def of(cls, subject: SubjectResult, control: SubjectResult) -> "Standing":
        stock = {check.id: check for check in control.checks}
        findings = [
            Finding(check.id, failure)
            for check in subject.checks
            if check.blame == "plugin"
            for _, failure in own_failures(check, stock[check.id])
        ]
        order = {suite: rank for rank, suite in enumerate(BASIC_FIRST)}
        findings.sort(
            key=lambda f: (
                order.get(parse_id(f.check).suite, len(order)),
                f.failure.status != "crash",
            )
        )
        ran = {parse_id(c.id).invariant for c in subject.checks if c.status != "unsupported"}
        return cls(subject.name, findings, ran)

    def roots(self, constant: set[str]) -> list[Finding]:
        """Return the most basic failure and the most basic inertness, of those that set this
        release apart. A plain forward pass that fails always counts."""
        telling = [
            f
            for f in self.findings
            if f.invariant not in constant or parse_id(f.check).suite == "forward"
        ]
        inert, failing = (
            [f for f in telling if (f.failure.status == "inert") is kind] for kind in (True, False)
        )
        return inert[:1] + failing[:1]

    def state(self, constant: set[str]) -> tuple[str, ...]:
        return tuple(root.kind for root in self.roots(constant)) or (
            RIGHT if self.ran else UNTESTED,
        )


def answer(
    standings: list[Standing],
    subjects: list[SubjectResult],
    known: list[Version],
    requirement: Requirement | None,
) -> Answer:
    constant = fail_wherever_they_run(standings)
    spans = []
    for state, alike in groupby(standings, lambda standing: standing.state(constant)):
        first, *rest = alike
        roots = first.roots(constant)
        but = ", but for what fails on every release" * any(s.findings for s in (first, *rest))
        spans.append(
            Span(
                first=first.name,
                last=[first, *rest][-1].name,
                cause="; otherwise ".join(root.words for root in roots) or state[0] + but,
                fails=bool(roots),
                crashes_in=next((r.check for r in roots if r.failure.status == "crash"), None),
            )
        )

    passed = {s.name for s in standings if s.ran and not s.findings}
    versions = {subject.name: subject.version for subject in subjects}
    failed = [s.name for s in standings if s.findings]
    everywhere: dict[str, str] = {}
    for standing in standings:  # the oldest first, which shows a failure before any regression
        for finding in standing.findings:
            if finding.invariant in constant:
                everywhere.setdefault(finding.invariant, finding.words)
    return Answer(
        spans=spans,
        everywhere=list(everywhere.values()),
        passed=[standing.name for standing in standings if standing.name in passed],
        specifier=specifier([v for v in known if str(v) in passed], known),
        requirement=str(requirement) if requirement else None,
        admitted=[
            name
            for name in failed
            if requirement and requirement.specifier.contains(versions[name], prereleases=True)
        ],
        untested=_untested(subjects, known),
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


def fail_wherever_they_run(standings: list[Standing]) -> set[str]:
    if len(standings) < 2:
        return set()
    failing = Counter(
        invariant for s in standings for invariant in {f.invariant for f in s.findings}
    )
    running = Counter(invariant for standing in standings for invariant in standing.ran)
    return {invariant for invariant, count in failing.items() if count == running[invariant] > 1}


def _untested(subjects: list[SubjectResult], known: list[Version]) -> list[str]:
    endings = (case.ending for s in subjects for check in s.checks for case in check.cases.values())
    lines = sorted({ending.detail for ending in endings if ending.reason == "declined"})
    run = [version for version in known if str(version) in {s.name for s in subjects}]
    if skipped := sum(run[0] < v < run[-1] and v not in run for v in known) if run else 0:
        lines.append(f"{skipped} releases between {run[0]} and {run[-1]} were not run in full")
    lines.append("other heads, continuous batching, Trainer, and copying or resizing the model")
    settings = sorted({f"{subject.device} in {subject.dtype}" for subject in subjects})
    lines.append(f"anything but {', '.join(settings)}")
    stand_ins = {
        s for subject in subjects for s in subject.environment.substitutions if s == STAND_IN
    }
    return lines + [f"the real kernels: it ran on {stand_in}" for stand_in in stand_ins]
