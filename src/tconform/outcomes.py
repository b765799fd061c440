"""What running a case gives: one outcome for each named comparison, and how the case ended."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

# Worst first: a case or a check has the first status that any of its parts has.
Status = Literal["error", "crash", "wrong", "inert", "pass", "unsupported"]
FAILURES: frozenset[Status] = frozenset({"crash", "wrong", "inert"})
ENDING = "the case as a whole"
STAND_IN = "a pure-torch stand-in for flash_attn"  # the name of an outcome that notes its use
LACKS = "this build lacks "  # how the detail begins where a probe found a feature missing
DIED = "WorkerDied"  # and where the process ended in place of answering
UNBOUNDED = 1e9  # stands for an infinite error, which JSON cannot hold
REFUSED = (
    "refused with"  # how the ending of a case begins that the subject was allowed to turn down
)


class Outcome(Struct, frozen=True, array_like=True, omit_defaults=True):
    comparison: str
    status: Status
    error: float = 0.0  # largest difference, as a share of the largest expected value
    tolerance: float = 0.0
    detail: str = ""
    raised_in: str = ""  # file and function of a crash

    @property
    def is_refusal(self) -> bool:
        return self.detail.startswith(REFUSED)

    @property
    def is_death(self) -> bool:
        return self.detail.startswith(DIED)

    @property
    def is_hang(self) -> bool:
        return self.is_death and "time limit" in self.detail

    def is_worse_than(self, other: "Outcome") -> bool:
        """Tell whether this is clearly the worse of two failures of one status."""
        if self.status == other.status == "wrong":
            return self.error > 2 * other.error
        return self.status == other.status == "crash" and self.is_death and not other.is_death

    @property
    def is_aside(self) -> bool:
        """Tell whether this only confirms the set-up, so that it makes no pass by itself."""
        about_set_up = self.comparison.endswith(("took effect", "the plug-in ran", STAND_IN))
        return about_set_up and self.status == "pass"


class CaseResult(Struct, frozen=True, array_like=True):
    comparisons: list[Outcome]
    # Stands in for every comparison that the case did not reach.
    ending: Outcome = Outcome(ENDING, "pass")

    @property
    def outcomes(self) -> list[Outcome]:
        return [*self.comparisons, self.ending]

    @property
    def status(self) -> Status:
        return worst(outcome.status for outcome in self.outcomes)

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status in FAILURES]

    @property
    def poisoned(self) -> bool:
        """Tell whether the case left its process unable to use the GPU again."""
        return any(text in self.ending.detail for text in ("device-side assert", "CUDA error"))

    def outcome_of(self, comparison: str) -> Outcome:
        return next((o for o in self.comparisons if o.comparison == comparison), self.ending)


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=get_args(Status).index)
