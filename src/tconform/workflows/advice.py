"""Read off the history what one release has, and what an upgrade changes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tconform.results import ledger
from tconform.results.ledger import Issue
from tconform.results.published import (
    ABSENT,
    INAPPLICABLE,
    NOT_TRIED,
    SHOWN,
    THE_FAMILY,
    UNKNOWN,
    VALUES,
    History,
    Topic,
)
from tconform.workflows.relevance import TIERS, User

NOT_THERE_YET = INAPPLICABLE + NOT_TRIED


@dataclass(frozen=True)
class Fault:
    topic: Topic
    families: list[str]

    @property
    def issue(self) -> Issue:
        return ledger.issues()[self.topic.name]


@dataclass(frozen=True)
class Advisor:
    history: History
    families: list[str]
    user: User

    def faults(self, release: str, mark: str = SHOWN) -> list[Fault]:
        return self.faults_that_go(release, mark, release, mark)

    def faults_that_go(self, old: str, before: str, new: str, after: str) -> list[Fault]:
        """List those that have one of these marks on each side, the most harmful first."""
        found = self._going(self._issues, old, before, new, after)
        widest_first = sorted(found, key=lambda pair: -len(pair[1]))
        return sorted(
            (Fault(topic, families) for topic, families in widest_first),
            key=lambda fault: (TIERS.index(self.user.tier_of(fault.issue)), fault.issue.rank),
        )

    def absent_from(self, release: str) -> list[str]:
        return [family for family in self.families if not self.history.has(family, release)]

    def nearest_without(self, fault: Fault, release: str) -> list[str]:
        """Return the nearest older and the nearest newer release on which its witness passes."""
        older, newer = self._either_side(fault, release, ABSENT)
        return older[-1:] + newer[:1]

    def next_inapplicable(self, fault: Fault, release: str) -> str | None:
        return next(iter(self._either_side(fault, release, INAPPLICABLE)[1]), None)

    def workaround(self, fault: Fault, release: str) -> str:
        """Return the workaround, if it was seen to help on this release."""
        in_vain = any(release in fault.topic.uncured.get(family, ()) for family in fault.families)
        return "" if in_vain else fault.issue.workaround

    def removed(self, old: str, new: str) -> dict[str, list[str]]:
        features = [topic for topic in self.history.lacks if topic.name != THE_FAMILY]
        return {t.title: families for t, families in self._going(features, old, ABSENT, new, SHOWN)}

    def changed_defaults(self, old: str, new: str) -> dict[str, list[str]]:
        changes = defaultdict(list)
        for topic, families in self._going(self.history.defaults, old, VALUES, new, VALUES):
            for family in families:
                was, now = (self.history.value(topic, family, release) for release in (old, new))
                if was != now:
                    changes[f"{topic.title}: was {was}, is {now}"].append(family)
        return changes

    def differences(self, old: str, new: str) -> dict[str, list[str]]:
        """Say what becomes of a checkpoint that the old release can run."""
        changes = defaultdict(list)
        for topic, (family,) in self._going(
            self.history.logits, old, VALUES, new, VALUES + UNKNOWN
        ):
            was, now = (self.history.mark(topic, family, release) for release in (old, new))
            if was != now:
                outcome = "cannot be run" if now == UNKNOWN else "gives other logits"
                changes[f"The same tiny checkpoint {outcome}"].append(family)
        return changes

    @cached_property
    def _issues(self) -> list[Topic]:
        return [t for t in self.history.issues if self.user.can_meet(ledger.issues()[t.name])]

    @cached_property
    def _limits(self) -> list[Topic]:
        """List what keeps a release from reading the user's own config."""
        issues = ((topic, ledger.issues()[topic.name]) for topic in self._issues)
        return [t for t, i in issues if i.kind == "limit" and i.config and self.user.facts]

    def _either_side(self, fault: Fault, release: str, mark: str) -> tuple[list[str], list[str]]:
        """List the older and the newer releases that have this mark and can be advised."""
        history = self.history

        def qualifies(name: str) -> bool:
            return name not in history.yanked and all(
                history.mark(fault.topic, family, name) == mark
                and history.has(family, name)
                and not any(history.shows(limit, family, name) for limit in self._limits)
                for family in fault.families
            )

        releases, here = history.releases, history.places[release]
        return list(filter(qualifies, releases[:here])), list(filter(qualifies, releases[here:]))

    def _going(
        self, topics: list[Topic], old: str, before: str, new: str, after: str
    ) -> Iterator[tuple[Topic, list[str]]]:
        mark = self.history.mark
        for topic in topics:
            if families := [
                family
                for family in self.families
                if family in topic.timelines
                if mark(topic, family, old) in before and mark(topic, family, new) in after
            ]:
                yield topic, families
