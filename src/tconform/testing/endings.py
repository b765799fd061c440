"""The ways in which a case can end early, and the blocks that allow them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from tconform.results.outcomes import Outcome, Reason
from tconform.testing.record import RECORD
from tconform.testing.script import Refusal


class Crash(Exception):
    """The subject raised; `__cause__` is what it raised."""

    def is_one_of(self, kinds: tuple[type[Exception], ...], saying: str | tuple[str, ...]) -> bool:
        raised = self.__cause__
        return isinstance(raised, kinds) and any(text in str(raised) for text in _texts(saying))


class MissingAttribute(Crash):
    """What the subject returned has no attribute of the name that the case asked for."""


class Refused(Exception):
    """The subject turned down what it is allowed to turn down."""


class Unsupported(Exception):
    """The case cannot be judged on this subject, for the reason given."""

    reason: ClassVar[Reason] = ""

    def outcome(self, comparison: str) -> Outcome:
        return Outcome(comparison, "unsupported", detail=str(self), reason=self.reason)


class Declined(Unsupported):
    """A plug-in says that it does not do this."""

    reason = "declined"


class NearTie(Unsupported):
    """Rounding decides the answer, so it is no change if one build has this and the other not."""

    reason = "near tie"


class NoKernel(Unsupported):
    """torch has no such kernel for what the build gives it. Only the case insisted on that one."""

    reason = "no kernel"


class NoDevice(Unsupported):
    """The simulated device failed its own test."""

    reason = "no device"


class Lacked(Unsupported):
    """A probe found that the subject lacks the feature that is named."""

    def outcome(self, comparison: str) -> Outcome:
        detail = f"this build lacks {self}"
        return Outcome(comparison, "unsupported", detail=detail, reason="lacked", named=str(self))


@contextmanager
def may_refuse(*refusals: type[Exception], saying: str | tuple[str, ...]) -> Iterator[None]:
    """End the case as a pass if the subject raises one of these with one of these messages."""
    script = RECORD.get().script
    start = len(script.statements) if script else 0
    try:
        yield
    except Crash as crash:
        if crash.is_one_of(refusals, saying):
            raise Refused(type(crash.__cause__).__name__) from crash
        raise
    finally:
        if script and saying:
            script.refusals.append(Refusal(start, len(script.statements), refusals, _texts(saying)))


@contextmanager
def unsupported_on(
    *refusals: type[Exception], saying: str | tuple[str, ...], kind: type[Unsupported] = Unsupported
) -> Iterator[None]:
    """End the case as unsupported if the subject raises one of these with one of these messages."""
    try:
        yield
    except Crash as crash:
        if crash.is_one_of(refusals, saying):
            raise kind(f"refused: {str(crash.__cause__)[:120]}") from crash
        raise


@contextmanager
def where_offered(name: str) -> Iterator[None]:
    """Run a part of a case that the rest can do without, and note it if the subject lacks it."""
    try:
        yield
    except Unsupported as lack:
        RECORD.get().add(lack.outcome(name))


def _texts(saying: str | tuple[str, ...]) -> tuple[str, ...]:
    return (saying,) if isinstance(saying, str) else saying
