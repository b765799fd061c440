"""What a plug-in's failures on all releases have in common. The rest sets releases apart."""

from collections import Counter
from dataclasses import dataclass

from tconform.results.standing import Finding, Standing

RIGHT = "right"
UNDECIDED = "undecided, since no case passed"
# A feature goes with failures if at least this share of its cases fail. Padding on the right, for
# one, often does no harm.
LEAST_SHARE = 0.25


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
    """Find few features that cover all failures of the releases on which it otherwise works."""
    spared = {
        feature
        for s in standings
        for feature, count in Counter(f for case in s.passes for f in case).items()
        if count >= 10 and not any(feature in finding.features for finding in s.findings)
    }  # these work on some release, so failing with them is a regression

    def can_be_excepted(finding: Finding) -> bool:
        return finding.failure.status == "inert" or bool(finding.features - spared)

    working = [s for s in standings if s.passes and all(map(can_be_excepted, s.findings))]
    findings = [f for s in working for f in s.findings if f.failure.status != "inert"]
    # One case may fail many comparisons.
    left = [*{(s.name, f.check, f.features): f for s in working for f in s.findings}.values()]
    left = [finding for finding in left if finding.failure.status != "inert"]
    passes, chosen = [case for standing in working for case in standing.passes], list[str]()
    while failing := Counter(feature for f in left for feature in f.features - spared):
        passing = Counter(feature for case in passes for feature in case)
        # The further pass keeps a feature that failed once, by chance, from coming first.
        shares = {f: count / (count + passing[f] + 1) for f, count in sorted(failing.items())}
        if shares[best := max(shares, key=shares.__getitem__)] < LEAST_SHARE:
            break
        chosen.append(best)
        left = [finding for finding in left if best not in finding.features]
        passes = [case for case in passes if best not in case]
    examples = {}
    for feature in reversed([*chosen]):
        others = set(chosen) - {feature}
        if own := [f for f in findings if feature in f.features and not f.features & others]:
            examples[feature] = min(own, key=lambda finding: len(finding.features))
        else:
            chosen.remove(feature)
    return dict(reversed(examples.items()))
