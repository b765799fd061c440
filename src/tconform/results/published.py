"""What reports/history.json holds. Each timeline has one mark for each release."""

from pathlib import Path

import msgspec
from msgspec import Struct

from tconform.results.outcomes import Status
from tconform.results.schema import SIGNATURE
from tconform.support.paths import ROOT

PUBLISHED = ROOT / "reports" / "history.json"
STATUS_MARKS: dict[Status, str] = {
    "pass": ".",
    "wrong": "w",
    "crash": "c",
    "inert": "i",
    "unsupported": "-",
    "error": "E",
}
# The marks of a topic say how a release fares in the comparisons that show the topic in any.
SHOWN, ABSENT, UNSUPPORTED, HIDDEN = "x", ".", "-", "?"
THE_FAMILY = "the family"  # the title of the lack of a whole family


class Topic(Struct, kw_only=True, omit_defaults=True):
    """A known issue, or the lack of a feature."""

    title: str
    kind: str = ""
    link: str = ""
    timelines: dict[str, str]  # by family


class History(Struct, kw_only=True):
    note: str = SIGNATURE
    format: int = 1
    seed: int
    profile: str
    python: str
    torch: str
    families: list[str]
    releases: list[str]
    yanked: list[str]
    unexplained: list[str]  # failures, drifts and errors; none, in what is published
    issues: list[Topic]
    lacks: list[Topic]
    checks: dict[str, str]  # a timeline of statuses for each


def load(file: Path = PUBLISHED) -> History:
    return msgspec.json.decode(file.read_bytes(), type=History)
