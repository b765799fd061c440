"""The one place that decides whether a difference blocks."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from tconform.results.accept import Entry
from tconform.results.outcomes import FAILURES
from tconform.results.schema import Difference, Results
from tconform.results.uses import unused_by_check

Where = tuple[str, str, str]  # device, dtype and check


class Ruling(NamedTuple):
    blocking: bool = False
    accepted: str | None = None  # the reason that an accept file gives
    unconfirmed: bool = False  # a fresh process did not show it
    unused: str | None = None  # the feature that it needs, and that --uses leaves out


@dataclass(frozen=True)
class Judge:
    accepted: Sequence[Entry] = ()
    confirmed: Set[Where] | None = None  # where a rerun showed it again; None if nothing is rerun
    across_devices: bool = False  # one build on two devices, which is reported and never blocks
    uses: frozenset[str] = frozenset()  # none: every feature counts

    def rule(self, found: Difference, device: str = "", dtype: str = "") -> Ruling:
        if self.across_devices or not is_harmful(found):
            return Ruling()
        if entry := next((entry for entry in self.accepted if entry.covers(found)), None):
            return Ruling(accepted=entry.reason)
        if self.uses and (unused := unused_by_check(found.check, self.uses)):
            return Ruling(unused=unused[0])
        if self.confirmed is not None and (device, dtype, found.check) not in self.confirmed:
            return Ruling(unconfirmed=True)
        return Ruling(blocking=True)


def is_harmful(found: Difference) -> bool:
    """A comparison comes to fail, fails anew or worse, is gone, or gives other values."""
    if found.now.status in FAILURES:
        return found.now.status != found.was.status or found.now.is_worse_than(found.was)
    return found.kind in {"removed", "differs"}


def blocks(results: Results) -> bool:
    return bool(results.uncompilable) or any(change.blocking for change in results.changes)
