"""Answer the harness's requests."""

import logging
import signal
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from tconform.cases.encoding import from_json
from tconform.checking.checks import all_checks
from tconform.checking.record import Record
from tconform.checking.run import new_record, run_case
from tconform.checking.script import Script
from tconform.model.families import FAMILIES
from tconform.outcomes import CaseResult
from tconform.protocol import Launch, Observe, Observed, Ran, Renew, Reply, Request, Run
from tconform.subject import features
from tconform.subject.observing import activations, functions, reproducer
from tconform.subject.subject import Subject


class Service:
    def __init__(self, launch: Launch):
        self.launch = launch
        self.spent = False  # set when this process must not run another case
        self.checks = all_checks()
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        logging.disable(logging.CRITICAL)
        transformers.logging.disable_progress_bar()
        for family in FAMILIES:
            features.load(family)

    def answer(self, request: Request) -> Iterator[Reply]:
        match request:
            case Run():
                with functions.transplanted(Path(self.launch.package), request.transplants):
                    for case in request.cases:
                        yield Ran(self._run(request.check, case, self._record()))
                        if self.spent:
                            break
            case Observe():
                yield self._observe(request)
            case Renew():
                self.spent = True

    def _record(self) -> Record:
        return new_record(self.launch.device, self.launch.dtype)

    def _run(self, check: str, case: str, record: Record) -> CaseResult:
        signal.alarm(self.launch.time_limit)
        result = run_case(lambda: self.checks[check].test(Subject(), from_json(case)), record)
        signal.alarm(0)
        self.spent = result.poisoned
        return result

    def _observe(self, request: Observe) -> Observed:
        record = self._record()
        record.script = script = Script()
        with activations.watched() as calls, functions.traced(Path(self.launch.package)) as lines:
            result = self._run(request.check, request.case, record)
        return Observed(
            result,
            reproducer.source(script, request.comparison, self.launch.device),
            [(function, sorted(numbers)) for function, numbers in lines.items()],
            activations.departures(calls, record),
        )
