"""Find the checks: each invariant in the suites, at each of its fixed parameters."""

import importlib.util
import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from hypothesis.strategies import SearchStrategy

from tconform.model.description import OwnConfig
from tconform.paths import SUITES
from tconform.profiles import Need


@dataclass(frozen=True)
class Check:
    invariant: str  # suite/name
    parameters: dict[str, str]
    test: Callable[..., None]  # takes the subject and a case
    strategy: SearchStrategy[Any]
    weight: float
    needs: Need | None
    config: OwnConfig | None = None  # the user's own, in place of drawn models

    @property
    def id(self) -> str:
        return f"{self.invariant}[{_label(self.parameters)}]"

    @property
    def promise(self) -> str:
        return inspect.getdoc(self.test) or ""


def each(
    weight: float = 1, needs: Need | None = None, **axes: Iterable[str]
) -> Callable[[Any], Any]:
    """Make one check for every combination of these parameters, which the strategy reads.

    `weight` scales the number of cases that a profile gives to each of them.
    """
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]

    def mark(test: Any) -> Any:
        test.grid = [(parameters, weight, needs) for parameters in grid] + getattr(test, "grid", [])
        return test

    return mark


@cache
def all_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for path in sorted(SUITES.glob("test_*.py")):
        spec = importlib.util.spec_from_file_location(f"tconform_{path.stem}", path)
        assert spec
        assert spec.loader
        suite = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(suite)
        for name, test in vars(suite).items():
            if name.startswith("test_"):
                checks |= {check.id: check for check in checks_of(path.stem, test)}
    return checks


def checks_of(suite: str, test: Any) -> list[Check]:
    invariant = f"{suite.removeprefix('test_')}/{test.__name__.removeprefix('test_')}"
    strategy = test.hypothesis._given_kwargs["case"]
    return [
        Check(invariant, parameters, test.hypothesis.inner_test, strategy, weight, needs)
        for parameters, weight, needs in test.grid
    ]


def _label(parameters: dict[str, str]) -> str:
    return "-".join(parameters.values())
