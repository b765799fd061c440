"""Real faults of past releases, and whether the suites see each come and go."""

from collections.abc import Iterator

import msgspec

from tconform.models.families import USUAL
from tconform.results.ledger import Symptom
from tconform.results.outcomes import CaseResult, Outcome
from tconform.running.cases import Cases
from tconform.support.errors import Unusable
from tconform.support.paths import FIXTURES

Outcomes = dict[str, dict[int, CaseResult]]  # by check and case


class Episode(Symptom, frozen=True, kw_only=True):
    """The symptom says for which reason a comparison must fail."""

    name: str
    last_good: str | None = None
    first_bad: str
    first_fixed: str | None = None
    families: tuple[str, ...] = USUAL

    @property
    def good_releases(self) -> list[str]:
        return [release for release in (self.last_good, self.first_fixed) if release]

    def failures(self, results: Outcomes, cases: Cases) -> Iterator[tuple[str, int, Outcome]]:
        for check, by_case in results.items():
            for number, result in by_case.items():
                for outcome in result.failures:
                    if self.shown_by(check, cases.nth(check, number).traits, outcome):
                        yield check, number, outcome

    def witness(self, by_release: dict[str, Outcomes], cases: Cases) -> str | None:
        """Name a comparison that fails where the fault begins, and passes on both sides of it."""
        for check, number, failure in self.failures(by_release[self.first_bad], cases):
            bad = by_release[self.first_bad][check][number]
            good = [by_release[release][check][number] for release in self.good_releases]
            # A crash fails every comparison that it keeps from being made.
            reached = reversed((good[0] if good else bad).outcomes[: -1 if good else None])
            for name in (o.comparison for o in reached if not o.is_aside):
                outcomes = [result.outcome_of(name) for result in good]
                passes = all((o.comparison, o.status) == (name, "pass") for o in outcomes)
                if passes and bad.outcome_of(name) == failure:
                    return f"{check}, case {number}, {name}"
        return None


def load(names: list[str]) -> list[Episode]:
    table = (FIXTURES / "episodes.toml").read_bytes()
    episodes = msgspec.toml.decode(table, type=dict[str, list[Episode]])["episode"]
    if unknown := set(names) - {episode.name for episode in episodes}:
        raise Unusable(f"there is no episode named {unknown.pop()!r}")
    return [episode for episode in episodes if not names or episode.name in names]
