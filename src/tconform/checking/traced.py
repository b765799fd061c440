"""Everything that touches the subject goes through here.

That draws the line between a crash (raised in here) and an error of ours (raised anywhere else),
and lets any case be written out as a script.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from tconform.checking.record import RECORD
from tconform.checking.script import Expression, Refusal, call_source, index_source
from tconform.outcomes import REFUSED, Outcome


class Crash(Exception):
    """The subject raised; `__cause__` is what it raised."""

    def is_one_of(self, kinds: tuple[type[Exception], ...], messages: tuple[str, ...]) -> bool:
        raised = self.__cause__
        return isinstance(raised, kinds) and any(text in str(raised) for text in messages)


class Unsupported(Exception):
    """A probe found that the subject lacks a feature."""


class Refused(Exception):
    """The subject turned down what it is allowed to turn down."""


@dataclass(frozen=True, eq=False)
class Traced(Expression):
    """A value from the subject. Its attributes, items and calls are traced in turn."""

    _value: Any

    def __getattr__(self, name: str) -> "Traced":
        return _evaluate(f"{self._source}.{name}", lambda: getattr(self._value, name))

    def __getitem__(self, index: Any) -> "Traced":
        source = f"{self._source}[{index_source(index)}]" if RECORD.get().script else ""
        return _evaluate(source, lambda: self._value[index])

    def __call__(self, *args: Any, **kwargs: Any) -> "Traced":
        return call(self, *args, **kwargs)

    def __bool__(self) -> bool:
        raise TypeError("a case must not branch on what the subject returns")


def call(function: Callable[..., Any], *args: Any, into: str = "result", **kwargs: Any) -> Traced:
    """Call the subject, or a helper that needs nothing of ours but other such helpers."""
    record = RECORD.get()
    source = ""
    if script := record.script:
        if isinstance(function, Traced):
            source = call_source(function._source, args, kwargs)
        else:
            source = call_source(function.__name__, args, kwargs)
            script.helpers.append(function)

    def invoke() -> Any:
        def given(value: Any) -> Any:
            return value.to(record.device) if isinstance(value, torch.Tensor) else unwrap(value)

        return unwrap(function)(*map(given, args), **{k: given(v) for k, v in kwargs.items()})

    value = _evaluate(source, invoke)._value
    record.returned.append(value)
    if script:
        if value is not None:
            into = script.new_name(into)
            source = f"{into} = {source}"
        script.statements.append(source)
    return Traced(into, value)


def unwrap(value: Any) -> Any:
    return value._value if isinstance(value, Traced) else value


@contextmanager
def may_refuse(*refusals: type[Exception], saying: tuple[str, ...]) -> Iterator[None]:
    """End the case as a pass if the subject raises one of these with one of these messages."""
    script = RECORD.get().script
    start = len(script.statements) if script else 0
    try:
        yield
    except Crash as crash:
        if crash.is_one_of(refusals, saying):
            raise Refused(f"{REFUSED} {type(crash.__cause__).__name__}") from crash
        raise
    finally:
        if script:
            script.refusals.append(Refusal(start, len(script.statements), refusals, saying))


@contextmanager
def unsupported_on(*refusals: type[Exception], saying: tuple[str, ...]) -> Iterator[None]:
    """End the case as unsupported if the subject raises one of these with one of these messages."""
    try:
        yield
    except Crash as crash:
        if crash.is_one_of(refusals, saying):
            raise Unsupported(f"refused: {str(crash.__cause__)[:120]}") from crash
        raise


@contextmanager
def where_offered(name: str) -> Iterator[None]:
    """Run a part of a case that the rest can do without, and note it if the subject lacks it."""
    try:
        yield
    except Unsupported as lack:
        RECORD.get().add(Outcome(name, "unsupported", detail=str(lack)))


def _evaluate(source: str, compute: Callable[[], Any]) -> Traced:
    try:
        return Traced(source, compute())
    except (Exception, SystemExit) as raised:
        if script := RECORD.get().script:
            script.statements.append(source)
        raise Crash from raised
