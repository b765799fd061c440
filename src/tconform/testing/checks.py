"""Checks: each invariant of a suite, at each of its fixed parameters."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.control import BuildContext
from hypothesis.internal.conjecture.data import ConjectureData

from tconform.models.blueprint import Blueprint
from tconform.models.description import OwnConfig
from tconform.results.check_id import NO_FAMILY, CheckId
from tconform.support.errors import Unusable
from tconform.support.profiles import Need

SUITE_MODULE = "tconform_suite_"  # how the name of each suite's module begins
PYTEST_PLUGIN = "tconform.worker.pytest_plugin"
Arguments = dict[str, Any]  # what is drawn for a test, by the names of its parameters


@dataclass(frozen=True)
class Check:
    id: CheckId
    parameters: dict[str, Any]
    test: Callable[..., None]
    strategies: dict[str, st.SearchStrategy[Any]]
    examples: list[Arguments]
    weight: float
    needs: Need | None
    given: OwnConfig | Blueprint | None = None  # what its models are drawn from

    @property
    def promise(self) -> str:
        return inspect.getdoc(self.test) or ""

    def for_architecture(self, blueprint: Blueprint) -> "Check":
        """Make a check of `OTHER` into the one for this architecture."""
        family = blueprint.model_type
        return replace(
            self,
            id=replace(self.id, family=family),
            parameters=self.parameters | {"family": family},
            given=blueprint,
        )

    def run(self, subject: object, arguments: Arguments) -> None:
        offered = self.parameters | arguments | {"subject": subject}
        # Hypothesis's assume() and note() look for the context of a running test.
        with BuildContext(ConjectureData.for_choices([]), wrapped_test=self.test):
            self.test(**{name: offered[name] for name in inspect.signature(self.test).parameters})


def each(
    weight: float = 1, needs: Need | None = None, **axes: Iterable[Any]
) -> Callable[[Any], Any]:
    """Make one check for every combination of these parameters.

    `weight` scales the number of cases that a profile gives to each of them.
    """
    lists = {name: [values] if isinstance(values, str) else values for name, values in axes.items()}
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists.values())]
    if not (grid and weight > 0):
        raise ValueError("@each makes no case; give each parameter a value, and a weight over 0")

    def mark(test: Any) -> Any:
        test.grid = [(parameters, weight, needs) for parameters in grid] + getattr(test, "grid", [])
        # pytest looks for this in each test file, so a suite needs no conftest.py.
        _undecorated(test).__globals__.setdefault("pytest_plugins", [PYTEST_PLUGIN])
        return test

    return mark


def checks_of(suite: str, test: Any) -> list[Check]:
    function, name = _undecorated(test), test.__name__
    strategies = test.hypothesis._given_kwargs if hasattr(test, "hypothesis") else {}
    if not hasattr(test, "grid"):
        raise Unusable(f"write @each(family=...) above {name}, or @each() if it uses no model")
    if hasattr(test, "pytestmark"):
        raise Unusable(
            f"{name} has a pytest mark; write @each(NAME=[...]) for parameters, and "
            "model.require(FEATURE) or pytest.skip() to skip"
        )
    examples, checks = _examples(test, list(strategies)), []
    for parameters, weight, needs in test.grid:
        known = {"subject", *parameters, *strategies}
        if unknown := inspect.signature(function).parameters.keys() - known:
            raise Unusable(
                f"{name} takes {unknown.pop()!r}, but there are no fixtures; give it a value in "
                "@each or a strategy in @given"
            )
        family = parameters.get("family", NO_FAMILY)
        others = tuple(str(value) for key, value in parameters.items() if key != "family")
        check_id = CheckId(suite.removeprefix("test_"), name.removeprefix("test_"), family, others)
        own = [
            example
            for example in examples
            if _families_in(example) <= {family} or family == NO_FAMILY
        ]
        checks.append(Check(check_id, parameters, function, strategies, own, weight, needs))
    if any(all(e is not own for check in checks for own in check.examples) for e in examples):
        raise Unusable(
            f"an @example of {name} is of a family that it does not check; add that to @each"
        )
    return checks


def _undecorated(test: Any) -> Any:
    return test.hypothesis.inner_test if hasattr(test, "hypothesis") else test


def _examples(test: Any, names: list[str]) -> list[Arguments]:
    examples = []
    for example in reversed(getattr(test, "hypothesis_explicit_examples", [])):
        arguments = dict(zip(names, example.args, strict=False)) | example.kwargs
        if arguments.keys() != set(names) or example.raises:
            raise Unusable(
                f"write each @example of {test.__name__} with the same names as its @given, and "
                "without .xfail()"
            )
        examples.append(arguments)
    return examples


def _families_in(example: Arguments) -> set[str]:
    models: list[Any] = [getattr(value, "model", value) for value in example.values()]
    return {model.family for model in models if hasattr(model, "family")}
