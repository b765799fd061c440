"""Find out, by shrinking, which features a plug-in's failures need."""

from dataclasses import dataclass, field

from tconform.results.blame import own_failures
from tconform.results.schema import Difference, Kind, Results
from tconform.results.standing import Finding
from tconform.results.uses import features_of
from tconform.running.process import Subject
from tconform.running.runner import Runner

MOST_SHRUNK = 30  # on one build


@dataclass
class Needs:
    runner: Runner
    # For each way of failing, the sets of features that have been enough to bring it about.
    enough: dict[object, list[frozenset[str]]] = field(default_factory=dict)

    def settle(self, subjects: list[Subject], results: Results) -> None:
        """Give each failing case only the features that it is known to need."""
        for subject, own, control in zip(subjects, results.subjects, results.controls, strict=True):
            stock = {check.id: check for check in control.checks}
            failing = [
                (Finding(check.id, failure, frozenset(check.features[number])), check, number)
                for check in own.checks
                if check.blame == "plugin"
                for number, failure in dict(
                    reversed([*own_failures(check, stock[check.id])])
                ).items()
            ]
            left = MOST_SHRUNK
            for finding, check, number in sorted(failing, key=lambda entry: entry[0].rank):
                # A crash is the same in any check.
                way = finding.kind if finding.failure.status == "crash" else finding.way
                certain = frozenset(features_of(check.id, set()))
                known = self.enough.setdefault(way, [])
                is_open = finding.features != certain and finding.failure.status != "inert"
                if left and not any(needs <= finding.features for needs in known):
                    was = (
                        stock[check.id].cases[number].outcome_of(name := finding.failure.comparison)
                    )
                    kind: Kind = "differs" if finding.failure.recorded else "regressed"
                    found = Difference(check.id, number, name, kind, was, finding.failure)
                    known.append(self._needed(subject, found) if is_open else certain)
                    left -= is_open
                fitting = (needs for needs in known if needs <= finding.features)
                fewest: frozenset[str] = min(fitting, key=len, default=certain)
                check.features[number] = sorted(fewest)

    def _needed(self, subject: Subject, found: Difference) -> frozenset[str]:
        from tconform.explain.finding import Investigation  # imports torch

        pool = self.runner.pool
        with pool.worker(subject) as plugged, pool.worker(subject.control) as stock:
            traits = Investigation(found, self.runner.cases, plugged, stock).needed_traits()
        case = self.runner.cases.traits(found.check, found.number)
        return frozenset(features_of(found.check, traits)) & set(features_of(found.check, case))
