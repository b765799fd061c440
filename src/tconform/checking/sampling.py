"""Draw and shrink a check's cases with Hypothesis's engine.

Case number n depends on the seed, the check's id and n, and on nothing else: not on which checks
are selected, how many cases are wanted, or what the process has imported.
"""

from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, settings
from hypothesis.control import BuildContext
from hypothesis.internal.conjecture.data import ConjectureData, ConjectureResult, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.escalation import InterestingOrigin

from tconform.cases.draw import PARAMETERS, DoesNotApply
from tconform.cases.prompts import Case
from tconform.checking.checks import Check


class EvenProvider(HypothesisProvider):
    """Makes every choice evenly, so that the strategies alone decide where cases lean.

    Hypothesis's own provider also mixes in constants from whichever modules are imported.
    """

    def draw_integer(self, min_value: Any = None, max_value: Any = None, **_: Any) -> int:
        assert self._random
        return self._random.randint(min_value, max_value)


def draw(check: Check, seed: int, index: int) -> Case:
    return _case(check, _choices(check, seed, index))


def applies(check: Check) -> bool:
    try:
        draw(check, 0, 0)
    except DoesNotApply:
        return False
    return True


def shrink(
    check: Check, seed: int, index: int, still_fails: Callable[[Case], bool], attempts: int
) -> Case:
    """Return the simplest case found, in so many attempts, for which `still_fails` holds."""
    original = _choices(check, seed, index)

    verdicts = {_case(check, original): True}

    def test(data: ConjectureData) -> None:
        case = _case(check, data)
        if case not in verdicts:
            if len(verdicts) > attempts:
                raise RunIsComplete
            verdicts[case] = still_fails(case)
        if verdicts[case]:
            data.mark_interesting(InterestingOrigin.from_exception(AssertionError()))

    quiet = settings(database=None, phases=[Phase.shrink], suppress_health_check=list(HealthCheck))
    runner = ConjectureRunner(test, settings=quiet, random=Random(seed), ignore_limits=True)
    start = runner.cached_test_function(original.choices)
    assert isinstance(start, ConjectureResult)
    shrinker = runner.new_shrinker(start, lambda data: data.status == Status.INTERESTING)
    with suppress(RunIsComplete):
        shrinker.shrink()
    return _case(check, ConjectureData.for_choices(shrinker.shrink_target.choices))


def _choices(check: Check, seed: int, index: int) -> ConjectureData:
    return ConjectureData(random=Random(f"{seed} {check.id} {index}"), provider=EvenProvider)


def _case(check: Check, data: ConjectureData) -> Case:
    PARAMETERS.set(check.parameters | {"config": check.config})
    with BuildContext(data, wrapped_test=check.test):
        case: Case = data.draw(check.strategy)
    return case
