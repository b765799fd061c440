"""What running a case gives: one outcome for each named comparison, and how the case ended."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

# Worst first: a case or a check has the first status that any of its parts has.
Status = Literal["error", "crash", "wrong", "inert", "pass", "unsupported"]
FAILURES: frozenset[Status] = frozenset({"crash", "wrong", "inert"})
ENDING = "the case as a whole"
STAND_IN = "a pure-torch stand-in for flash_attn"  # the name of an outcome that notes its use
SEEDED_TOKENS = "tokens"  # how the name ends of a comparison that records what was sampled
UNBOUNDED = 1e9  # stands for an infinite error, which JSON cannot hold
Reason = Literal[
    "",
    # Why it is a crash:
    "exception",  # or why a call that has no known truth is unsupported
    "missing attribute",  # that the case itself asked for
    "device assert",  # which leaves its process unable to use the GPU again
    "died",
    "hung",
    # Why it is unsupported:
    "lacked",  # a probe found a feature missing
    "declined",  # a plug-in declares that it does not do this
    "near tie",  # rounding decides the answer
    "no kernel",  # torch cannot use the kernel that the case asked for
    "no device",  # the simulated device does not work on this torch
    # Why it is a pass that shows nothing to be right:
    "refused",  # the build turned down what it may turn down
    "set-up",  # it only confirms that the case ran as intended
    "seeded",  # it records what random numbers decided
]


class Recorded(Struct, frozen=True, array_like=True):
    """A value that another build's is compared with."""

    form: str  # all that must be exactly the same
    numbers: tuple[float, ...] = ()  # and what may differ by rounding

    def distance(self, other: "Recorded") -> float:
        if self.form != other.form:
            return UNBOUNDED
        gaps = (abs(one - two) for one, two in zip(self.numbers, other.numbers, strict=True))
        return max(gaps, default=0) / max([1, *map(abs, other.numbers)])


class Outcome(Struct, frozen=True, array_like=True, omit_defaults=True):
    comparison: str
    status: Status
    error: float = 0.0  # largest difference, as a share of the largest expected value
    tolerance: float = 0.0
    detail: str = ""  # for people only
    raised_in: str = ""  # file and function of a crash
    reason: Reason = ""
    named: str = ""  # what the reason is about: an exception's type, a signal, a feature
    recorded: Recorded | None = None

    @property
    def is_refusal(self) -> bool:
        return self.reason == "refused"

    @property
    def is_death(self) -> bool:
        return self.reason in {"died", "hung"}

    @property
    def is_hang(self) -> bool:
        return self.reason == "hung"

    @property
    def is_aside(self) -> bool:
        return self.reason in {"set-up", "seeded"} and self.status == "pass"

    def is_worse_than(self, other: "Outcome") -> bool:
        """Tell whether this is clearly the worse of two failures of one status."""
        if self.status == other.status == "wrong":
            return self.error > 2 * other.error
        return self.status == other.status == "crash" and self.is_death and not other.is_death

    def differs_from(self, earlier: "Outcome") -> bool:
        """Tell whether both recorded a value, and rounding cannot explain their distance.

        The earlier build says how far rounding goes, so that no fault can widen its own tolerance.
        """
        if not (self.recorded and earlier.recorded):
            return False
        return self.recorded.distance(earlier.recorded) > earlier.tolerance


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
        return self.ending.reason == "device assert"

    def outcome_of(self, comparison: str) -> Outcome:
        return next((o for o in self.comparisons if o.comparison == comparison), self.ending)


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=get_args(Status).index)
