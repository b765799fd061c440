"""Read off the history what one release has, and what an upgrade changes."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property

from tconform.results import ledger
from tconform.results.check_id import parse_id
from tconform.results.published import (
    ABSENT,
    HIDDEN,
    SHOWN,
    THE_FAMILY,
    UNSUPPORTED,
    History,
    Topic,
)

Concern = Callable[[str, str], bool]  # whether the issue with this title matters in this release
# Where another fault hides one, the ledger's range says whether it is likely to be there.
LIKELY, UNLIKELY = "+", HIDDEN
THERE, NOT_THERE = SHOWN + LIKELY, ABSENT + UNLIKELY


@dataclass(frozen=True)
class Item:
    topic: Topic
    families: list[str]
    is_shown: bool  # and not merely likely


@dataclass(frozen=True)
class Advisor:
    history: History
    families: list[str]
    concerns: Concern
    needs: Set[str] = frozenset({THE_FAMILY})

    @cached_property
    def _places(self) -> dict[str, int]:
        return {release: place for place, release in enumerate(self.history.releases)}

    def faults(self, release: str) -> list[Item]:
        return list(self._where(self.history.issues, release, THERE, release, THERE))

    def lacking(self, release: str) -> list[Item]:
        """List what the model needs and this release lacks."""
        needed = [topic for topic in self.history.lacks if topic.title in self.needs]
        return list(self._where(needed, release, SHOWN, release, SHOWN))

    def nearest_without(self, entry: Item, release: str) -> list[str]:
        """Return the nearest older and the nearest newer release that are shown to be right."""
        older, newer = self._either_side(entry, release, ABSENT)
        return older[-1:] + newer[:1]

    def likely_fixed_in(self, entry: Item, release: str) -> str | None:
        """Return a newer release that is likely to be right, if none before it is shown to be."""
        shown, likely = (self._either_side(entry, release, m)[1][:1] for m in (ABSENT, NOT_THERE))
        return likely[0] if likely != shown else None

    def gone_with_its_feature(self, entry: Item, release: str) -> str | None:
        return next(iter(self._either_side(entry, release, UNSUPPORTED)[1]), None)

    def upgrade(self, old: str, new: str) -> dict[str, list[Item]]:
        issues, lacks = self.history.issues, self.history.lacks
        groups = {
            "Breaks": self._where(issues, old, NOT_THERE, new, THERE),
            "Removes": self._where(lacks, old, ABSENT, new, SHOWN),
            "Fixes": self._where(issues, old, THERE, new, NOT_THERE),
            "Brings, with features that are new": self._where(issues, old, UNSUPPORTED, new, THERE),
            "Leaves": self._where(issues, old, THERE, new, THERE),
        }
        return {heading: list(entries) for heading, entries in groups.items()}

    def _either_side(self, entry: Item, release: str, marks: str) -> tuple[list[str], list[str]]:
        """List the older and the newer releases that have these marks and can be advised."""

        def qualifies(name: str) -> bool:
            return (
                all(self._mark(entry.topic, family, name) in marks for family in entry.families)
                and name not in self.history.yanked
                and not any(set(lack.families) & set(entry.families) for lack in self.lacking(name))
            )

        releases, here = self.history.releases, self._places[release]
        return list(filter(qualifies, releases[:here])), list(filter(qualifies, releases[here:]))

    def _where(
        self, topics: list[Topic], old: str, marks_before: str, new: str, marks_after: str
    ) -> Iterator[Item]:
        for topic in topics:
            marks = {
                family: (self._mark(topic, family, old), self._mark(topic, family, new))
                for family in topic.timelines
                if family in self.families
            }
            fits = {f: m for f, m in marks.items() if m[0] in marks_before and m[1] in marks_after}
            if fits and (not topic.kind or any(self.concerns(topic.title, r) for r in (old, new))):
                is_shown = any(not {LIKELY, UNLIKELY} & set(pair) for pair in fits.values())
                yield Item(topic, list(fits), is_shown)

    def _mark(self, topic: Topic, family: str, release: str) -> str:
        mark = topic.timelines[family][self._places[release]]
        if mark != HIDDEN or not topic.kind:
            return mark
        checks = (check for check in self.history.checks if parse_id(check).is_of(family))
        return LIKELY if ledger.lists(topic.title, release, checks) else UNLIKELY
