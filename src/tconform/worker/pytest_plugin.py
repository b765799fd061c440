"""Lets plain pytest run the suites on whichever transformers is installed."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

from tconform.cases import draw
from tconform.models.architectures import by_design
from tconform.models.blueprint import Blueprint
from tconform.models.families import FAMILIES, OTHER, USUAL, expanded
from tconform.models.traits import traits
from tconform.results import ledger
from tconform.results.check_id import NO_FAMILY
from tconform.support.errors import Unusable
from tconform.support.paths import SUITES, suite_files
from tconform.support.profiles import DEVICES, PROFILES, SIMULATED, case_count, runs_in
from tconform.support.settings import as_list, settings_in
from tconform.testing.checks import Arguments, Check
from tconform.testing.loading import checks_in
from tconform.testing.run import new_record, run_case
from tconform.testing.sampling import applies, case_of
from tconform.worker import simulator

_SHOWN = pytest.StashKey[set[str]]()
_PASSED = pytest.StashKey[Counter[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tconform")
    group.addoption("--profile", choices=list(PROFILES), default="quick", help="how many cases")
    group.addoption("--family", action="append", help="default: the usual four")
    group.addoption("--suite", action="append", help="your own suite, as well")
    group.addoption("--seed", type=int, default=0, help="which cases")
    group.addoption("--device", default="cpu", choices=DEVICES)
    group.addoption("--dtype", default="float32", help="float32, bfloat16 or float16")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_SHOWN], config.stash[_PASSED] = set(), Counter()
    # Beside the built-in suites, run those that the project names.
    runs_built_in = any(Path(argument).resolve() == SUITES for argument in config.args)
    try:
        named = config.option.suite or as_list(settings_in(Path.cwd()).suite) * runs_built_in
        config.args += map(str, suite_files(map(Path, named)))
    except Unusable as problem:
        raise pytest.UsageError(problem) from None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: Any) -> list[Any] | None:
    """Collect an invariant as one item for each of its checks."""
    if not (name.startswith("test_") and hasattr(obj, "grid")):
        return None
    option, file = collector.config.option, collector.path.resolve()
    named = [family for text in option.family or [] for family in text.lower().split(",")]
    families = expanded(named or USUAL, _model_types() if "all" in named else ())
    try:
        checks = [c for c in checks_in(file).values() if f"test_{c.id.name}" == name]
    except Unusable as problem:
        raise collector.CollectError(problem) from None
    is_all_wanted = file.parent != SUITES and not named
    wanted = [
        (check, family)
        for check in checks
        if runs_in(check.needs, option.profile, option.device)
        for family in _families_of(check, families, is_all_wanted=is_all_wanted)
    ]
    return [
        CheckItem.from_parent(collector, name=_item_name(check, family), check=check, family=family)
        for check, family in wanted
    ]


def _families_of(check: Check, families: list[str], *, is_all_wanted: bool) -> list[str]:
    if check.id.family == OTHER:
        return [family for family in families if family not in FAMILIES]
    is_wanted = is_all_wanted or check.id.family in {*families, NO_FAMILY}
    return [check.id.family] if is_wanted and applies(check) else []


def _item_name(check: Check, family: str) -> str:
    return f"test_{str(replace(check.id, family=family)).partition('/')[2]}"


def _drafting() -> Any:
    """Import the code that imports transformers, which must by then be offline."""
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    from tconform.worker.drafting import draft

    return draft


def _model_types() -> list[str]:
    return list(_drafting().causal_lm_folders())


@cache
def _blueprint(model_type: str, seed: int) -> Blueprint:
    if reason := by_design(model_type).get("text"):
        pytest.skip(f"by design, {reason}")
    blueprint: Blueprint = _drafting().draft(model_type, seed)
    return blueprint


class CheckItem(pytest.Item):
    """Runs a check so that known issues are expected, and anything else fails and shrinks."""

    def __init__(self, *, check: Check, family: str, **node: Any):
        super().__init__(**node)
        self.check, self.family = check, family

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.check.test.__code__.co_firstlineno - 1, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if not excinfo.errisinstance(AssertionError):
            return super().repr_failure(excinfo, style)
        return "\n".join([str(excinfo.value), *getattr(excinfo.value, "__notes__", [])])

    def runtest(self) -> None:
        _drafting()
        from tconform.worker.subject import LiveSubject

        if self.config.option.device == SIMULATED and (problem := simulator.start()):
            pytest.skip(problem)
        config, option, check, subject = self.config, self.config.option, self.check, LiveSubject()
        if check.id.family == OTHER:
            blueprint = _blueprint(self.family, option.seed)
            if blueprint.problem:
                raise AssertionError(f"{self.family} cannot be built: {blueprint.problem}")
            check = check.for_architecture(blueprint)
        name = str(check.id)
        known: set[str] = set()
        lacks: list[str | None] = []

        @seed(option.seed)
        @settings(
            max_examples=case_count(option.profile, check.weight) + 1,  # the first is the simplest
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(case=st.fixed_dictionaries(check.strategies))
        def invariant(case: Arguments) -> None:
            record = new_record(option.device, option.dtype)
            result, words = (
                run_case(lambda: check.run(subject, case), record),
                traits(case_of(case)),
            )
            lacks.append(result.ending.detail if result.status == "unsupported" else None)
            if result.status == "error":
                raise AssertionError(f"{result.ending.detail} at {result.ending.raised_in}")
            for failure in result.failures:
                if not (issue := ledger.explanation(subject.version, name, words, failure)):
                    raise AssertionError(
                        f"{failure.comparison}: {failure.detail} {failure.raised_in}"
                    )
                known.add(issue.title)
            expected = ledger.expected_in(subject.version, name, words, result)
            config.stash[_PASSED].update(expected)

        draw.PARAMETERS.set(check.parameters | {"config": check.given})
        for arguments in check.examples:
            invariant = example(case=arguments)(invariant)
        invariant()
        config.stash[_SHOWN] |= known
        if known:
            pytest.xfail("; ".join(sorted(known)))
        if all(lacks):
            pytest.skip(str(lacks[0]))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for title in ledger.stale(config.stash[_PASSED], config.stash[_SHOWN]):
        terminalreporter.write_line(f"stale in the ledger: {title}", yellow=True)
