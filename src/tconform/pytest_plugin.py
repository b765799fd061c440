"""Lets plain pytest run the suites on whichever transformers is installed."""

import os
from collections import Counter
from typing import Any

import pytest
from hypothesis import HealthCheck, given, seed, settings

from tconform import ledger
from tconform.cases import draw
from tconform.checking.checks import Check, check_of
from tconform.checking.run import new_record, run_case
from tconform.checking.sampling import applies
from tconform.model.families import FAMILIES
from tconform.model.traits import traits
from tconform.profiles import PROFILES, case_count, runs_in

_SHOWN = pytest.StashKey[set[str]]()
_PASSED = pytest.StashKey[Counter[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tconform")
    group.addoption("--profile", choices=list(PROFILES), default="quick", help="how many cases")
    group.addoption("--family", action="append", help="default: the usual four; `all` for all")
    group.addoption("--seed", type=int, default=0, help="which cases")
    group.addoption("--device", default="cpu", help="cpu or cuda")
    group.addoption("--dtype", default="float32", help="float32, bfloat16 or float16")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_SHOWN], config.stash[_PASSED] = set(), Counter()


def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> None:
    def is_wanted(item: Any) -> bool:
        if not hasattr(getattr(item, "obj", None), "grid"):
            return True
        check = _check_of(item)
        family, wanted = check.parameters["family"], config.option.family
        chosen = bool({family, "all"} & set(wanted)) if wanted else FAMILIES[family].usual
        return (
            chosen
            and applies(check)
            and runs_in(check.id, config.option.profile, config.option.device)
        )

    items[:] = filter(is_wanted, items)


def _check_of(item: Any) -> Check:
    return check_of(item.path.stem, item.obj, *item.callspec.params["check"])


@pytest.fixture
def check(request: pytest.FixtureRequest) -> Check:
    return _check_of(request.node)


@pytest.fixture
def subject(check: Any) -> Any:
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    from tconform.subject.subject import Subject

    return Subject()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an invariant so that known issues are expected and anything else fails and shrinks."""
    if not hasattr(pyfuncitem.obj, "grid"):
        return None
    config, option = pyfuncitem.config, pyfuncitem.config.option
    check: Any = pyfuncitem.funcargs["check"]
    subject: Any = pyfuncitem.funcargs["subject"]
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
    @given(case=check.strategy)
    def invariant(case: Any) -> None:
        __tracebackhide__ = True
        record = new_record(option.device, option.dtype)
        result, words = run_case(lambda: check.test(subject, case), record), traits(case)
        lacks.append(result.ending.detail if result.status == "unsupported" else None)
        assert result.status != "error", f"{result.ending.detail} at {result.ending.raised_in}"
        for failure in result.failures:
            issue = ledger.explanation(subject.version, check.id, words, failure)
            assert issue, f"{failure.comparison}: {failure.detail} {failure.raised_in}"
            known.add(issue.title)
        config.stash[_PASSED].update(ledger.expected_in(subject.version, check.id, words, result))

    draw.PARAMETERS.set(check.parameters)
    invariant()
    config.stash[_SHOWN] |= known
    if known:
        pytest.xfail("; ".join(sorted(known)))
    if all(lacks):
        pytest.skip(str(lacks[0]))
    return True


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for title in ledger.stale(config.stash[_PASSED], config.stash[_SHOWN]):
        terminalreporter.write_line(f"stale in the ledger: {title}", yellow=True)
