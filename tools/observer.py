"""Run witnesses, probes and checkpoints in a process beside one release."""

import json
import logging
import re
import signal
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NoReturn
from unittest import SkipTest

import torch
import transformers

from tconform.models.architectures import by_design
from tconform.models.families import FAMILIES, model_type
from tconform.results import ledger
from tconform.results.outcomes import Outcome
from tconform.results.published import ABSENT, INAPPLICABLE, SHOWN, THE_FAMILY, UNKNOWN
from tconform.support.files import from_json, to_json
from tconform.testing.endings import Crash
from tconform.testing.run import ending_of_crash, is_the_machines
from tconform.testing.tolerance import SENSITIVE
from tconform.worker.drafting.draft import ATTEMPTS, refuse_unless_tiny
from tconform.worker.drafting.shrinking import tiny_config
from tconform.worker.features import probe_of
from tconform.worker.portable import architectures, models
from tools import witness_code
from tools.observations import Observation, Order, Question

TIME_LIMIT = 60  # seconds for one call


def main(file: str) -> None:
    order = from_json(Path(file).read_bytes(), Order)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, _give_up)
    observers = cache(partial(Observer, Path(order.checkpoints)))
    observations = [observers(question.family).answer(question) for question in order.questions]
    Path(file).write_bytes(to_json(observations))


class Observer:
    def __init__(self, checkpoints: Path, family: str):
        self.family, self.checkpoint = family, checkpoints / family
        self.model_type = model_type(family) if family in FAMILIES else family

    def answer(self, question: Question) -> Observation:
        is_there = self.model_type in transformers.CONFIG_MAPPING
        if question.name == THE_FAMILY:
            return Observation(ABSENT if is_there else SHOWN)
        if not is_there or by_design(self.family).get("text"):
            return Observation(INAPPLICABLE)
        if question.part == "config":
            return Observation(value=repr(self.config))
        if question.part == "lacks":
            return Observation(ABSENT if probe_of(self.family).offers(question.name) else SHOWN)
        if question.part == "issues":
            return self._judged(question.name)
        ask = self._logits if question.part == "logits" else partial(self._run, question.name)
        value = _tried(ask)
        return _undecided(value) if isinstance(value, BaseException) else Observation(value=value)

    def _judged(self, name: str) -> Observation:
        issue = ledger.issues()[name]
        if by_design(self.family).keys() & set(issue.promises):
            return Observation(INAPPLICABLE)
        if not (failure := _tried(partial(self._run, name))):
            return Observation(ABSENT)
        is_our_assertion = isinstance(failure, AssertionError) and not _ending(failure).raised_in
        if not (re.search(issue.raises, _said(failure)) if issue.raises else is_our_assertion):
            return _undecided(failure)
        if issue.control and (other := _tried(partial(self._run, name, **issue.control))):
            return Observation(UNKNOWN, note=f"its control fails too: {_said(other)}")
        is_uncured = bool(issue.cure and _tried(partial(self._run, name, **issue.cure)))
        return Observation(SHOWN, is_uncured=is_uncured, note=_said(failure))

    def _run(self, name: str, **arguments: Any) -> Any:
        if isinstance(self.config, BaseException):
            raise RuntimeError(f"no tiny model could be made: {_said(self.config)}")
        return _witness(name)(deepcopy(self.config), **arguments)

    @cached_property
    def config(self) -> dict[str, Any] | BaseException:
        if self.family in FAMILIES:
            return witness_code.reference_config(self.family)
        for attempt in range(ATTEMPTS):
            config: dict[str, Any] | BaseException = _tried(partial(self._shrunk, attempt))
            if isinstance(config, dict):
                break
        return config

    def _shrunk(self, attempt: int) -> dict[str, Any]:
        named = {"model_type": self.model_type}
        config = named | tiny_config(models.config_from_file(named), attempt)
        refuse_unless_tiny(config)
        model = _witness("tiny")(config)
        if not architectures.sensitivity(model, torch.arange(1, 9)[None]) >= SENSITIVE:
            raise ValueError("its logits hardly depend on an earlier token")
        return config

    def _logits(self) -> str:
        """The first release that can saves a checkpoint, and each later one loads that."""
        if not self.checkpoint.exists():
            self._run("tiny").save_pretrained(partial_folder := f"{self.checkpoint}.partial")
            Path(partial_folder).rename(self.checkpoint)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(self.checkpoint)
        logits = _witness("logits")(model, torch.arange(1, 14)[None] * 3).detach()
        if not logits.isfinite().all():
            raise ValueError("its logits are not finite")
        return json.dumps([round(x, 4) for x in logits[0, [3, -1], 1:5].flatten().tolist()])


@cache
def _witness(name: str) -> Callable[..., Any]:
    """Run the same text that a standalone script gets."""
    names: dict[str, Any] = {}
    exec(compile(witness_code.code_of(name), f"{name}.py", "exec"), names)
    function: Callable[..., Any] = names[name]
    return function


def _tried(function: Callable[[], Any]) -> Any:
    """Return what it returns, or else what it raises."""
    torch.set_default_dtype(torch.float32)
    signal.alarm(TIME_LIMIT)
    try:
        return function()
    except Exception as raised:
        if is_the_machines(raised):
            raise
        return raised
    finally:
        signal.alarm(0)


def _undecided(raised: BaseException) -> Observation:
    return Observation(
        INAPPLICABLE if isinstance(raised, SkipTest) else UNKNOWN, note=_said(raised)
    )


def _said(raised: BaseException) -> str:
    ending = _ending(raised)
    return f"{ending.detail} {ending.raised_in}"


def _ending(raised: BaseException) -> Outcome:
    """Describe an exception as a case's crash would be, so that one pattern serves both."""
    crash = Crash()
    crash.__cause__ = raised
    return ending_of_crash(crash)


def _give_up(*_: object) -> NoReturn:
    raise TimeoutError(f"no answer in {TIME_LIMIT} s")
