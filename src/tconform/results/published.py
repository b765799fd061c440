"""What reports/history.json holds. Each timeline has one mark for each release."""

from functools import cache, cached_property
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec import Struct
from packaging.version import InvalidVersion, Version

from tconform.models.families import USUAL
from tconform.results.check_id import as_part
from tconform.results.schema import SIGNATURE
from tconform.support.errors import Unusable
from tconform.support.paths import ROOT

PUBLISHED = ROOT / "reports" / "history.json"
FORMAT: Final = 2
SHOWN, ABSENT = "x", "."
INAPPLICABLE = "-"  # the release or the family lacks what the witness needs
UNKNOWN = "?"  # the witness failed in another way, or its control failed too
NOT_TRIED = "_"
VALUES = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"  # each stands for one of a topic's values
THE_FAMILY = "the family"  # the name of the lack of a whole family


class Topic(Struct, kw_only=True, omit_defaults=True):
    """A known issue, the lack of a feature, a default, or the logits of one checkpoint."""

    name: str
    title: str = ""
    kind: str = ""
    link: str = ""
    witness: str = ""  # a digest of the code that made its marks
    timelines: dict[str, str] = {}  # by family
    uncured: dict[str, list[str]] = {}  # by family, the releases where its workaround did not help
    values: list[str] = []


class History(Struct, kw_only=True, dict=True):
    note: str = SIGNATURE
    format: Literal[2] = FORMAT
    python: str
    torch: str
    releases: list[str] = []
    yanked: list[str] = []
    wide: list[str] = []  # the releases that were run with every architecture
    issues: list[Topic] = []
    lacks: list[Topic] = []
    defaults: list[Topic] = []
    logits: list[Topic] = []  # named by family

    @cached_property
    def families(self) -> list[str]:
        return list(self._lack_of_the_family.timelines)

    @cached_property
    def _lack_of_the_family(self) -> Topic:
        return next(topic for topic in self.lacks if topic.name == THE_FAMILY)

    @cached_property
    def places(self) -> dict[str, int]:
        return {release: place for place, release in enumerate(self.releases)}

    def mark(self, topic: Topic, family: str, release: str) -> str:
        line = topic.timelines.get(family)
        return line[self.places[release]] if line else NOT_TRIED

    def shows(self, topic: Topic, family: str, release: str) -> bool:
        return self.mark(topic, family, release) == SHOWN

    def value(self, topic: Topic, family: str, release: str) -> str:
        return topic.values[VALUES.index(self.mark(topic, family, release))]

    def has(self, family: str, release: str) -> bool:
        return self.mark(self._lack_of_the_family, family, release) == ABSENT

    def releases_of(self, family: str) -> list[str]:
        """List those that the history covers for this family."""
        return self.releases if family in USUAL else self.wide

    def family_named(self, name: str) -> str:
        """Find a family by the spelling that it has in a check's id."""
        return next((family for family in self.families if as_part(family) == name), name)

    def has_run(self, version: str) -> bool:
        return version in self.places

    def standing_for(self, version: str, family: str) -> str | None:
        """Return this release, else a later patch of its minor, else the newest before it."""
        try:
            wanted = Version(Version(version).base_version)
        except InvalidVersion:
            return None
        covered = list(map(Version, self.releases_of(family)))
        later = [v for v in covered if v >= wanted and v.release[:2] == wanted.release[:2]]
        return next(map(str, [*later, *(v for v in reversed(covered) if v < wanted)]), None)


@cache
def load(file: Path = PUBLISHED) -> History:
    try:
        return msgspec.json.decode(file.read_bytes(), type=History)
    except msgspec.DecodeError as problem:
        raise Unusable(f"{file} is not a history of format {FORMAT}: {problem}") from None
