"""What a plug-in's failures on all releases have in common. The rest sets releases apart."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from itertools import chain

from tconform.results.standing import Finding, Standing
from tconform.results.uses import features

RIGHT = "right"
UNDECIDED = "undecided, since no case passed"
ENOUGH_PASSES = 10  # to say that a feature works on a release


@dataclass(frozen=True)
class Patterns:
    exceptions: dict[str, Finding]  # the features with which it fails, each with an example
    constant: dict[tuple[str, str], Finding]  # the other ways in which it fails on every release

    @classmethod
    def of(cls, standings: list[Standing]) -> "Patterns":
        exceptions = _exceptions(standings)
        ways = [
            {f.way: f for f in reversed(s.findings) if not _is_excepted(f, set(exceptions))}
            for s in standings
        ]
        shared = [way for way in reversed(ways[0]) if all(way in own for own in ways)]
        return cls(exceptions, {way: ways[0][way] for way in shared if ways[1:]})

    def unexcepted(self, standing: Standing) -> list[Finding]:
        return [f for f in standing.findings if not _is_excepted(f, set(self.exceptions))]

    def roots(self, standing: Standing) -> list[Finding]:
        """Return the most basic finding of each status, of those that set this release apart."""
        findings = self.unexcepted(standing)
        telling = [f for f in findings if f.way not in self.constant] or findings * (
            not standing.passes
        )
        firsts = {finding.failure.status: finding for finding in reversed(telling)}
        return [firsts[status] for status in ("inert", "crash", "wrong") if status in firsts]

    def state(self, standing: Standing) -> tuple[str, ...]:
        kinds = tuple(root.kind for root in self.roots(standing))
        return kinds or (RIGHT if standing.passes else UNDECIDED,)


def _is_excepted(finding: Finding, features: set[str]) -> bool:
    return finding.failure.status != "inert" and bool(finding.features & features)


def _exceptions(standings: list[Standing]) -> dict[str, Finding]:
    """Cover the failures of the releases on which it otherwise works."""
    # These work on some release, so failing with them is a regression.
    spared = {
        feature
        for s in standings
        for feature, count in Counter(chain(*s.passes)).items()
        if count >= ENOUGH_PASSES and not any(feature in f.features for f in s.findings)
    }
    working = [standing for standing in standings if works_without_features(standing)]
    return cover([finding for s in working for finding in s.findings], spared)


def works_without_features(standing: Standing) -> bool:
    failures = (finding for finding in standing.findings if finding.failure.status != "inert")
    return bool(standing.passes) and all(finding.features for finding in failures)


def cover(findings: list[Finding], spared: Set[str] = frozenset()) -> dict[str, Finding]:
    """Choose few features, of which each failure needs one. Each has its simplest failure."""
    left, examples = [f for f in findings if f.failure.status != "inert"], {}
    while counts := Counter(
        name for needs in {f.features for f in left} for name in needs - spared
    ):
        best = max((name for name in features() if name in counts), key=counts.__getitem__)
        examples[best] = min((f for f in left if best in f.features), key=lambda f: len(f.features))
        left = [finding for finding in left if best not in finding.features]
    return examples
