"""How much a cause is likely to hurt, which is the order of every report."""

from enum import IntEnum
from typing import get_args

from tconform.results.blocking import is_harmful
from tconform.results.schema import Cause, Kind
from tconform.results.uses import rare


class Harm(IntEnum):
    SILENT = 0
    CRASH = 1
    RARE = 2
    REMOVAL = 3
    NONE = 4


HEADINGS = {
    Harm.SILENT: "Silent, in ordinary use",
    Harm.CRASH: "Raises, in ordinary use",
    Harm.RARE: "Only with rarer features",
    Harm.REMOVAL: "Removed",
    Harm.NONE: "Not blocking",
}


def harm_of(cause: Cause) -> Harm:
    if not cause.blocking:
        return Harm.NONE
    if is_a_removal(cause):
        return Harm.REMOVAL
    if rare(cause.needs):
        return Harm.RARE
    return Harm.SILENT if is_silent(cause) else Harm.CRASH


def group_of(cause: Cause) -> str:
    return (
        "With your own checkpoint" if cause.shown and cause.blocking else HEADINGS[harm_of(cause)]
    )


def is_a_removal(cause: Cause) -> bool:
    """Tell a feature that is gone from a call that has come to raise."""
    return cause.kind == "removed" and cause.example.now.reason != "exception"


def is_silent(cause: Cause) -> bool:
    return cause.example.now.status in {"wrong", "inert"} or cause.kind == "differs"


def ranked(causes: list[Cause]) -> list[Cause]:
    def order(cause: Cause) -> tuple[object, ...]:
        if cause.shown:  # the user's own checkpoint
            return (not cause.blocking, -1)
        return (
            not cause.blocking,
            harm_of(cause),
            not is_harmful(cause.example),
            len(rare(cause.needs)),
            not is_silent(cause),
            get_args(Kind).index(cause.kind),
            -len(cause.checks),
        )

    return sorted(causes, key=order)
