"""Tell a plug-in's owner on which releases it is right."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby, pairwise

from packaging.requirements import Requirement
from packaging.version import Version

from tconform.outcomes import Outcome
from tconform.plugins.blame import own_failures
from tconform.results import Answer, Span, SubjectResult

# The more basic the suite, the likelier that its failure is the root of the others.
BASIC_FIRST = ("forward", "mask", "rope", "cache", "generate", "training", "checkpoint")
RIGHT, UNTESTED = "right", "nothing that it supports could be run"


@dataclass(frozen=True)
class Finding:
    check: str
    failure: Outcome

    @property
    def invariant(self) -> str:
        return self.check.partition("[")[0]

    @property
    def kind(self) -> str:
        """Say how it fails, in words that stay the same from one release to the next."""
        if self.failure.status == "wrong":
            return "silently wrong"
        return re.sub(r"\d+", "N", self.failure.detail)

    @property
    def words(self) -> str:
        if self.failure.status == "wrong":
            return f"silently wrong in {self.check}"
        return f"{'crashes' if self.failure.status == 'crash' else 'inert'}: {self.failure.detail}"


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
                order.get(f.check.partition("/")[0], len(order)),
                f.failure.status != "crash",
            )
        )
        ran = {c.id.partition("[")[0] for c in subject.checks if c.status != "unsupported"}
        return cls(subject.name, findings, ran)

    def root(self, constant: set[str]) -> Finding | None:
        """Return the most basic finding, leaving out the invariants that fail on every release."""
        return next(
            (f for f in self.findings if f.invariant not in constant or self._all_fail(f)), None
        )

    def _all_fail(self, finding: Finding) -> bool:
        return finding.invariant.startswith("forward/")


# Given two neighbouring releases that differ, and the checks that show it, returns the last one
# that is like the first and the one after it.
Narrow = Callable[[Standing, Standing, set[str], Callable[[Standing], str]], tuple[str, str]]


def answer(
    standings: list[Standing],
    subjects: list[SubjectResult],
    known: Iterable[Version],
    requirement: Requirement | None,
    narrow: Narrow,
) -> Answer:
    constant = _fail_wherever_they_run(standings)

    def state(standing: Standing) -> str:
        root = standing.root(constant)
        return root.kind if root else RIGHT if standing.ran else UNTESTED

    runs = [list(run) for _, run in groupby(standings, state)]
    spans = []
    for run in runs:
        root = run[0].root(constant)
        but = ", but for what fails on every release" * bool(run[0].findings)
        cause = root.words if root else state(run[0]) + but
        spans.append(
            Span(
                first=run[0].name,
                last=run[-1].name,
                cause=cause,
                check=root and root.check,
                crashes=bool(root and root.failure.status == "crash"),
            )
        )
    for (before, after), (older, newer) in zip(pairwise(spans), pairwise(runs), strict=True):
        checks = {span.check for span in (before, after) if span.check}
        if checks:
            before.last, after.first = narrow(older[-1], newer[0], checks, state)

    passed = {s.name for s in standings if s.ran and not s.findings}
    failed = [s.name for s in standings if s.findings]
    everywhere = {
        f.invariant: f.words for f in reversed(standings[-1].findings) if f.invariant in constant
    }
    return Answer(
        spans=spans,
        everywhere=list(dict.fromkeys(reversed(everywhere.values()))),
        specifier=specifier([v for v in known if str(v) in passed], list(known)),
        requirement=requirement and str(requirement),
        admitted=[
            str(v) for v in known if str(v) in failed and requirement and v in requirement.specifier
        ],
        untested=_untested(subjects, list(known)),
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


def _fail_wherever_they_run(standings: list[Standing]) -> set[str]:
    if len(standings) < 2:
        return set()
    failing = Counter(
        invariant for s in standings for invariant in {f.invariant for f in s.findings}
    )
    running = Counter(invariant for standing in standings for invariant in standing.ran)
    return {invariant for invariant, count in failing.items() if count == running[invariant] > 1}


def _untested(subjects: list[SubjectResult], known: list[Version]) -> list[str]:
    endings = (case.ending for s in subjects for check in s.checks for case in check.cases.values())
    declined = {e.detail for e in endings if e.status == "unsupported" and "plug-in" in e.detail}
    lines = sorted(line for line in declined if not line.startswith("only a plug-in"))
    run = [version for version in known if str(version) in {s.name for s in subjects}]
    if skipped := sum(run[0] < v < run[-1] and v not in run for v in known) if run else 0:
        lines.append(f"{skipped} releases between {run[0]} and {run[-1]} were not run in full")
    settings = sorted({f"{subject.device} in {subject.dtype}" for subject in subjects})
    lines.append(f"anything but {', '.join(settings)}")
    stand_ins = {
        s for subject in subjects for s in subject.environment.substitutions if "flash" in s
    }
    return lines + [f"the real kernels: it ran on {stand_in}" for stand_in in stand_ins]
