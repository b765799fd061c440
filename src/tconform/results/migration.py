"""Bring results that version 0.1.0 wrote up to date. It gave each reason in words only."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from tconform.results.outcomes import STAND_IN, Outcome, Reason

# The first pattern that matches the detail gives the reason. Its group is what that names.
_WORDINGS: dict[str, list[tuple[str, Reason]]] = {
    "crash": [
        (r"WorkerDied: the process (hung past the time limit)", "hung"),
        (r"WorkerDied: the process (.*?)(?: after printing: |$)", "died"),
        (r"([^:]*)", "exception"),
    ],
    "unsupported": [
        (r"this build lacks (.*)", "lacked"),
        (r"refused with (.*)", "refused"),
        (r"(?!only a )().*plug-in", "declined"),
    ],
    "pass": [(r"refused with (.*)", "refused")],
}


def with_reasons(value: Any) -> Any:
    """Return any part of the results with a reason for each outcome in it."""
    match value:
        case Outcome():
            return value if value.reason else _with_reason(value)
        case msgspec.Struct():
            fields = msgspec.structs.asdict(value).items()
            return replace(value, **{name: with_reasons(part) for name, part in fields})
        case list():
            return [with_reasons(part) for part in value]
        case dict():
            return {key: with_reasons(part) for key, part in value.items()}
    return value


def _with_reason(outcome: Outcome) -> Outcome:
    if outcome.comparison.endswith(("took effect", "the plug-in ran", STAND_IN)):
        return replace(outcome, reason="set-up")
    for pattern, reason in _WORDINGS.get(outcome.status, []):
        if found := re.match(pattern, outcome.detail):
            return replace(outcome, reason=reason, named=found[1])
    return outcome
