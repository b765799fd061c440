"""Draw, replay and shrink a check's cases with Hypothesis's engine.

Case number n depends on the seed, the check's id and n, and on nothing else: not on which checks
are selected, how many cases are wanted, or what the process has imported. The `@example`s have the
numbers below 0. A case travels as the choices that drew it, so it can be of any type.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, settings
from hypothesis.control import BuildContext
from hypothesis.database import choices_from_bytes, choices_to_bytes
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData, ConjectureResult, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.escalation import InterestingOrigin

from tconform.cases.draw import PARAMETERS, TURN, DoesNotApply
from tconform.support.errors import Unusable
from tconform.testing.checks import Arguments, Check

MOST_ATTEMPTS = 200  # to draw a case that its strategy does not filter out
_EXAMPLE = "example "


class EvenProvider(HypothesisProvider):
    """Draws from a range evenly, so that the strategies alone decide where cases lean."""

    def draw_integer(self, min_value: Any = None, max_value: Any = None, **options: Any) -> int:
        if min_value is None or max_value is None:
            return super().draw_integer(min_value, max_value, **options)
        assert self._random
        return self._random.randint(min_value, max_value)

    def _maybe_draw_constant(self, *_: Any, **__: Any) -> None:
        """Hypothesis would mix in constants from whichever modules are imported."""


def draw(check: Check, seed: int, number: int) -> tuple[str, Arguments]:
    """Return a case's choices as text, and the case."""
    if number < 0:
        return f"{_EXAMPLE}{-number}", check.examples[-number - 1]
    random = Random(f"{seed} {check.id} {number}")
    for attempt in range(MOST_ATTEMPTS):
        data = ConjectureData(random=random, provider=EvenProvider)
        with suppress(StopTest, UnsatisfiedAssumption):
            arguments = _drawn(check, data, None if attempt else (f"{seed} {check.id}", number))
            return _text(data.choices), arguments
    raise Unusable(
        f"the strategies of {check.id} filter out nearly all that they draw; loosen them"
    )


def replay(check: Check, choices: str) -> Arguments:
    if choices.startswith(_EXAMPLE):
        return check.examples[int(choices.removeprefix(_EXAMPLE)) - 1]
    return _drawn(check, ConjectureData.for_choices(_choices(choices)))


def case_of(arguments: Arguments) -> object:
    """Return the one value that was drawn, or else all by their names."""
    return next(iter(arguments.values())) if len(arguments) == 1 else arguments


def applies(check: Check) -> bool:
    try:
        draw(check, 0, 0)
    except DoesNotApply:
        return False
    return True


def shrink(check: Check, choices: str, still_fails: Callable[[str], bool], attempts: int) -> str:
    """Return the simplest case found, in so many attempts, for which `still_fails` holds."""
    if choices.startswith(_EXAMPLE):
        return choices
    verdicts = {repr(replay(check, choices)): (choices, True)}

    def verdict_on(data: ConjectureData) -> tuple[str, bool]:
        if (case := repr(_drawn(check, data))) not in verdicts:
            if len(verdicts) > attempts:
                raise RunIsComplete
            verdicts[case] = (text := _text(data.choices), still_fails(text))
        return verdicts[case]

    simplest = {choices: choices}  # for each run of choices that fails, the one that was tried

    def test(data: ConjectureData) -> None:
        try:
            tried, fails = verdict_on(data)
        except UnsatisfiedAssumption:
            data.mark_invalid()
        if fails:
            simplest[_text(data.choices)] = tried
            data.mark_interesting(InterestingOrigin.from_exception(AssertionError()))

    quiet = settings(database=None, phases=[Phase.shrink], suppress_health_check=list(HealthCheck))
    runner = ConjectureRunner(test, settings=quiet, random=Random(0), ignore_limits=True)
    with suppress(RunIsComplete):
        start = runner.cached_test_function(_choices(choices))
        assert isinstance(start, ConjectureResult)
        shrinker = runner.new_shrinker(start, lambda data: data.status == Status.INTERESTING)
        with suppress(RunIsComplete):
            shrinker.shrink()
        return simplest[_text(shrinker.shrink_target.choices)]
    return choices


def _drawn(check: Check, data: ConjectureData, turn: tuple[str, int] | None = None) -> Arguments:
    def in_a_context_of_its_own() -> Arguments:
        PARAMETERS.set(check.parameters | {"config": check.given})
        TURN.set(turn)
        with BuildContext(data, wrapped_test=check.test):
            return {name: data.draw(strategy) for name, strategy in check.strategies.items()}

    return Context().run(in_a_context_of_its_own)


def _text(choices: Any) -> str:
    return choices_to_bytes(choices).hex()


def _choices(text: str) -> Any:
    return choices_from_bytes(bytes.fromhex(text))
