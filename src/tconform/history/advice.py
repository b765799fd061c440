"""Read off the history what one release has, and what an upgrade changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tconform.history.record import ABSENT, HIDDEN, SHOWN, UNSUPPORTED, History, Topic

Concern = Callable[[str, str], bool]  # whether the issue with this title matters in this release


@dataclass(frozen=True)
class Entry:
    topic: Topic
    families: list[str]


@dataclass(frozen=True)
class Advisor:
    history: History
    families: list[str]
    concerns: Concern

    def faults(self, release: str) -> list[Entry]:
        return list(self._where(self.history.issues, release, SHOWN, release, SHOWN))

    def nearest_without(self, entry: Entry, release: str) -> list[str]:
        """Return the nearest older and the nearest newer release that are shown to be right."""
        releases, here = self.history.releases, self.history.releases.index(release)
        lines = [entry.topic.timelines[family] for family in entry.families]
        right = [
            place
            for place, name in enumerate(releases)
            if all(line[place] == ABSENT for line in lines) and name not in self.history.yanked
        ]
        nearest = [p for p in right if p < here][-1:] + [p for p in right if p > here][:1]
        return [releases[place] for place in nearest]

    def gone_with_its_feature(self, entry: Entry, release: str) -> str | None:
        here = self.history.releases.index(release)
        lines = [entry.topic.timelines[family] for family in entry.families]
        later = enumerate(self.history.releases[here:], start=here)
        return next((n for p, n in later if all(line[p] == UNSUPPORTED for line in lines)), None)

    def upgrade(self, old: str, new: str) -> dict[str, list[Entry]]:
        issues, lacks = self.history.issues, self.history.lacks
        groups = {
            "Breaks": self._where(issues, old, ABSENT + HIDDEN, new, SHOWN),
            "Removes": self._where(lacks, old, ABSENT, new, SHOWN),
            "Fixes": self._where(issues, old, SHOWN, new, ABSENT),
            "Brings, with features that are new": self._where(issues, old, UNSUPPORTED, new, SHOWN),
            "Leaves, or hides behind another fault": self._where(
                issues, old, SHOWN, new, SHOWN + HIDDEN
            ),
        }
        return {heading: list(entries) for heading, entries in groups.items()}

    def _where(
        self, topics: list[Topic], old: str, marks_before: str, new: str, marks_after: str
    ) -> Iterator[Entry]:
        before, after = map(self.history.releases.index, (old, new))
        for topic in topics:
            families = [
                family
                for family, line in topic.timelines.items()
                if family in self.families
                and line[before] in marks_before
                and line[after] in marks_after
                and (not topic.kind or any(self.concerns(topic.title, r) for r in (old, new)))
            ]
            if families:
                yield Entry(topic, families)
