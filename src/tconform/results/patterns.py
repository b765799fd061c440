"""What a plug-in's failures on all releases have in common. The rest sets releases apart."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from tconform.results.standing import Finding, Standing
from tconform.results.uses import features

RIGHT = "right"
UNDECIDED = "undecided, since no case showed it to be right"


@dataclass
class Patterns:
    standings: list[Standing]

    @cached_property
    def exceptions(self) -> dict[str, Finding]:
        """Name the features with which it fails on releases where it otherwise works."""
        working = filter(works_without_features, self.standings)
        return cover([f for s in working for f in s.findings if self._never_passes(f)])

    @cached_property
    def constant(self) -> dict[tuple[str, str], Finding]:
        """List the other ways in which it fails on every release."""
        first, *others = ({f.way: f for f in reversed(self.unexcepted(s))} for s in self.standings)
        shared = (way for way in reversed(first) if all(way in ways for ways in others))
        return {way: first[way] for way in shared if others}

    def unexcepted(self, standing: Standing) -> list[Finding]:
        return [
            finding
            for finding in standing.findings
            if finding.failure.status == "inert"
            or not (self._never_passes(finding) and finding.features & self.exceptions.keys())
        ]

    def roots(self, standing: Standing) -> list[Finding]:
        """Return the most basic finding of each status, of those that set this release apart."""
        findings = self.unexcepted(standing)
        telling = [f for f in findings if f.way not in self.constant or not self._never_passes(f)]
        firsts = {finding.failure.status: finding for finding in reversed(telling or findings)}
        return [firsts[status] for status in ("inert", "crash", "wrong") if status in firsts]

    def state(self, standing: Standing) -> tuple[str, ...]:
        # To be wrong in every use is another state than to be wrong with some feature.
        kinds = tuple(
            root.kind + " at times" * (root.failure.status == "wrong" and bool(root.features))
            for root in self.roots(standing)
        )
        return kinds or (RIGHT if standing.is_ever_right else UNDECIDED,)

    def _never_passes(self, finding: Finding) -> bool:
        """A case that passes on another release shows a regression, whatever its features."""
        return all((finding.check, finding.number) not in s.passes for s in self.standings)


def works_without_features(standing: Standing) -> bool:
    failures = (finding for finding in standing.findings if finding.failure.status != "inert")
    return standing.is_ever_right and all(finding.features for finding in failures)


def cover(findings: list[Finding]) -> dict[str, Finding]:
    """Choose few features, of which each failure needs one. Each has its simplest failure."""
    left, examples = [f for f in findings if f.failure.status != "inert"], {}
    while counts := Counter(name for needs in {f.features for f in left} for name in needs):
        best = max((name for name in features() if name in counts), key=counts.__getitem__)
        examples[best] = min((f for f in left if best in f.features), key=lambda f: len(f.features))
        left = [finding for finding in left if best not in finding.features]
    return examples
