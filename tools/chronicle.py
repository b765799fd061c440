"""The history while it is being made: what is still to ask, and where each answer goes."""

import json
import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import get_args

from packaging.version import Version

from tconform.models.families import FAMILIES
from tconform.results import ledger, wording
from tconform.results.published import NOT_TRIED, THE_FAMILY, VALUES, History, Topic
from tconform.support.files import digest
from tools import witness_code
from tools.observations import Observation, Part, Question

SAME_LOGITS = 1e-3  # as a share of the largest; rounding in float32 is a hundred times less


@dataclass
class Chronicle:
    releases: set[str] = field(default_factory=set)
    wide: set[str] = field(default_factory=set)
    cells: dict[Question, dict[str, Observation]] = field(default_factory=dict)  # by release

    @classmethod
    def of(cls, history: History) -> "Chronicle":
        """Take over all but the marks of witnesses that have changed or are gone."""
        chronicle = cls(set(history.releases), set(history.wide))
        for part in get_args(Part):
            for topic in getattr(history, part):
                if topic.witness == witness_digest(part, topic.name):
                    for family, line in topic.timelines.items():
                        chronicle.cells[Question(part, topic.name, family)] = {
                            release: _read(topic, family, release, mark)
                            for release, mark in zip(history.releases, line, strict=True)
                            if mark != NOT_TRIED
                        }
        return chronicle

    def add(self, release: str, question: Question, observation: Observation) -> None:
        self.releases.add(release)
        self.cells.setdefault(question, {})[release] = observation

    def families_of(self, release: str) -> list[str]:
        asked = (q for q, cells in self.cells.items() if q.name == THE_FAMILY and release in cells)
        return [question.family for question in asked]

    def unanswered(self, release: str, family: str) -> list[Question]:
        return [q for q in _questions(family) if release not in self.cells.get(q, ())]

    def first_with_logits(self, family: str) -> str | None:
        cells = self.cells.get(Question("logits", family, family), {})
        return min(
            (release for release in cells if cells[release].value), key=Version, default=None
        )

    def history(self, yanked: list[str]) -> History:
        releases = sorted(self.releases, key=Version)
        parts: dict[str, dict[str, Topic]] = defaultdict(dict)
        for question in sorted(self.cells, key=lambda q: (q.name, q.family)):
            topics, name, cells = parts[question.part], question.name, self.cells[question]
            topic = topics[name] = topics.get(name) or _topic(question.part, name)
            marks = (_mark(topic, cells[r]) if r in cells else NOT_TRIED for r in releases)
            topic.timelines[question.family] = "".join(marks)
            if uncured := [r for r in releases if r in cells and cells[r].is_uncured]:
                topic.uncured[question.family] = uncured
        return History(
            python=platform.python_version(),
            torch=version("torch"),
            releases=releases,
            yanked=[release for release in releases if release in yanked],
            wide=sorted(self.wide, key=Version),
            issues=list(parts["issues"].values()),
            lacks=list(parts["lacks"].values()),
            defaults=list(parts["defaults"].values()),
            logits=list(parts["logits"].values()),
        )


def _questions(family: str) -> Iterator[Question]:
    yield Question("lacks", THE_FAMILY, family)
    for name, issue in ledger.issues().items():
        if family in issue.families or "all" in issue.families:
            yield Question("issues", name, family)
    yield Question("logits", family, family)
    if family in FAMILIES:
        yield from (Question("lacks", name, family) for name in wording.tables()["lacked"])
        yield from (Question("defaults", name, family) for name in wording.tables()["defaults"])


def _topic(part: str, name: str) -> Topic:
    topic = Topic(name=name, witness=witness_digest(part, name) or "")
    if part == "issues":
        issue = ledger.issues()[name]
        topic.title, topic.kind, topic.link = issue.title, issue.kind, issue.link
    elif part != "logits":
        topic.title = wording.tables()["lacked" if part == "lacks" else part][name]
    return topic


@cache
def witness_digest(part: str, name: str) -> str | None:
    """Identify all that a topic's marks depend on, besides the release and the family."""
    if part == "lacks":
        return "" if name in wording.tables()["lacked"] else None
    configs = list(map(witness_code.reference_config, FAMILIES))
    if part == "logits":
        return digest([witness_code.code_of("tiny"), configs])[:12]
    if name not in witness_code.definitions():
        return None
    issue = ledger.issues().get(name)
    judged_by = issue and [issue.raises, issue.control, issue.cure, issue.promises]
    return digest([witness_code.code_of(name), judged_by, configs])[:12]


def _read(topic: Topic, family: str, release: str, mark: str) -> Observation:
    if mark in VALUES:
        return Observation(value=topic.values[VALUES.index(mark)])
    return Observation(mark, is_uncured=release in topic.uncured.get(family, ()))


def _mark(topic: Topic, observation: Observation) -> str:
    if not observation.value:
        return observation.mark
    if not any(_are_alike(observation.value, known) for known in topic.values):
        topic.values.append(observation.value)
    return next(VALUES[n] for n, v in enumerate(topic.values) if _are_alike(observation.value, v))


def _are_alike(one: str, other: str) -> bool:
    if not one.startswith("["):
        return one == other
    pairs = list(zip(json.loads(one), json.loads(other), strict=True))
    return bool(
        max(abs(x - y) for x, y in pairs) <= SAME_LOGITS * max(1, *(abs(x) for x, _ in pairs))
    )
