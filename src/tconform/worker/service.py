"""Answer the harness's requests."""

import logging
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

import torch
import transformers

from tconform.models.families import FAMILIES
from tconform.results.check_id import CheckId
from tconform.results.outcomes import CaseResult, Outcome
from tconform.results.schema import Function
from tconform.running.catalog import imported
from tconform.running.protocol import (
    Attempt,
    Draft,
    Drafted,
    Examine,
    Examined,
    Families,
    Launch,
    Listed,
    ListFamilies,
    Observe,
    Observed,
    Ran,
    Received,
    Renew,
    Reply,
    Request,
    Run,
    Trace,
)
from tconform.support.profiles import SIMULATED
from tconform.testing import sampling
from tconform.testing.endings import NoDevice
from tconform.testing.record import Record
from tconform.testing.run import new_record, run_case
from tconform.testing.script import Refusal, Script
from tconform.worker import examining, footprints, reach, simulator
from tconform.worker.drafting import draft
from tconform.worker.features import PROBES, forget_answers, probe_of
from tconform.worker.observing import activations, attention, functions, reproducer
from tconform.worker.observing.attempt import attempt
from tconform.worker.plugged.patches import Patches
from tconform.worker.plugged.subject import PluggedSubject
from tconform.worker.subject import LiveSubject

MOST_REPORTS = 2  # of one changed line in one request


class Service:
    def __init__(self, launch: Launch):
        self.launch = launch
        self.spent = False  # set when this process must not run another case
        torch.set_num_threads(1)
        self.why_no_device = simulator.start() if launch.device == SIMULATED else None
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        logging.disable(logging.CRITICAL)
        transformers.logging.disable_progress_bar()
        for family in launch.families:
            with suppress(Exception):  # which each of its checks will then meet
                _ = probe_of(family).model_class  # imports it, once for all forks
            for feature in PROBES if launch.plugin else ():
                probe_of(family).offers(feature)  # now, or a patch's fault could pass for a lack
        self.reached_in_importing = set(reach.REACHED)
        # In a fork, this search would copy every page of memory.
        self.functions = functions.live_functions(Path(launch.package))
        self.modules_searched = len(sys.modules)
        self.patches = Patches() if launch.plugin else None

    def answer(self, request: Request) -> Iterator[Reply]:
        match request:
            case Run():
                self._import_modules_of([function for function, _ in request.transplants])
                with self._transplanted(request.transplants):
                    yield from self._run_all(request)
            case Observe():
                yield self._observe(request)
            case Attempt():
                signal.alarm(request.time_limit)
                attempted = attempt(request.script)
                signal.alarm(0)
                yield attempted
            case Trace():
                yield self._trace(request)
            case ListFamilies():
                yield Families(draft.causal_lm_folders())
            case Draft():
                signal.alarm(self.launch.start_limit)
                blueprint = draft.draft(request.model_type, request.seed, request.own_file)
                signal.alarm(0)
                yield Drafted(blueprint)
            case Examine():
                signal.alarm(self.launch.checkpoint_limit)
                behaviour = examining.behaviour(request, self.launch.device)
                signal.alarm(0)
                yield Examined(behaviour)
            case Renew():
                self.spent = True
        self._find_new_functions()

    def _import_modules_of(self, functions: list[Function]) -> None:
        """Import them before any case does, so that their functions can be given other code."""
        for file in {function.file for function in functions}:
            module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            with suppress(Exception):  # which the check will then meet
                import_module(f"transformers.{module}")
        self._find_new_functions()

    def _find_new_functions(self) -> None:
        """Search now, since the collector freezes whatever a request leaves behind."""
        if len(sys.modules) > self.modules_searched:
            self.modules_searched = len(sys.modules)
            for name, found in functions.live_functions(Path(self.launch.package)).items():
                self.functions[name] = list({*self.functions[name], *found})

    @contextmanager
    def _transplanted(self, transplants: list[tuple[Function, str]]) -> Iterator[None]:
        """Run with other code, which may bring a feature back or take one away."""
        probes_again = bool(transplants) and not self.launch.plugin
        with functions.transplanted(self.functions, transplants):
            if probes_again:
                forget_answers()
            yield
        if probes_again:
            forget_answers()

    def _run_all(self, request: Run) -> Iterator[Ran]:
        reported = Counter[reach.Place]()
        for case in request.cases:
            reach.REACHED.clear()
            result, footprint = self._with_footprint(request.check, case)
            reached = reach.REACHED | reach.IMPORTED | self.reached_in_importing
            reached = reached if result.status != "unsupported" else set()
            reported.update(reached)
            lines = defaultdict(list)
            for file, line in sorted(p for p in reached if reported[p] <= MOST_REPORTS):
                lines[file].append(line)
            yield Ran(result, bool(reached), dict(lines), footprint)
            if self.spent:
                break

    def _with_footprint(self, listed: Listed, choices: str) -> tuple[CaseResult, bytes]:
        def run() -> CaseResult:
            return self._run(listed, choices, self._record())

        # A user's suite may use the build in other processes, or read its source.
        is_noted = self.launch.notes_footprints and listed.key
        return footprints.of_case(run) if is_noted else (run(), b"")

    def _record(self) -> Record:
        record = new_record(self.launch.device, self.launch.dtype)
        record.is_candidate = bool(self.launch.baseline)
        return record

    def _run(self, listed: Listed, choices: str, record: Record) -> CaseResult:
        def invariant(cleanup: ExitStack) -> None:
            check = imported(listed)
            arguments = sampling.replay(check, choices)
            check.run(self._subject(check.id, sampling.case_of(arguments), cleanup), arguments)

        return self._attempt(invariant, record, self.launch.limit_for(listed))

    def _subject(self, check: CheckId, case: object, cleanup: ExitStack) -> LiveSubject:
        if self.launch.plugin and self.patches:
            return PluggedSubject(self.launch.plugin, self.patches, check, case, cleanup)
        return LiveSubject(self.launch.substitutions)

    def _attempt(
        self, invariant: Callable[[ExitStack], None], record: Record, limit: int
    ) -> CaseResult:
        def with_cleanup() -> None:
            if self.why_no_device:
                raise NoDevice(self.why_no_device)
            with ExitStack() as cleanup:
                invariant(cleanup)

        signal.alarm(limit)
        result = run_case(with_cleanup, record)
        signal.alarm(0)
        self.spent = result.poisoned
        return result

    def _trace(self, request: Trace) -> Received:
        listener, record = attention.Listener(), self._record()
        record.add(Outcome("traced", "pass"))
        has_it = probe_of(request.family).offers(f"{request.attention} attention")
        case = attention.traced_case(request.family, request.attention if has_it else "eager")
        check = CheckId("trace", "attention", request.family)
        result = self._attempt(
            lambda cleanup: listener.listen(self._subject(check, case, cleanup), case),
            record,
            self.launch.time_limit,
        )
        if request.save_to:
            torch.save(listener.tensors, request.save_to)
        return Received(listener.arguments, result.ending)

    def _observe(self, request: Observe) -> Observed:
        record = self._record()
        record.script = script = Script()
        record.is_own_truth = request.is_own_truth
        with activations.watched() as calls, functions.traced(Path(self.launch.package)) as lines:
            result = self._run(request.check, request.case, record)
        if (outcome := record.outcomes.get(request.comparison)) and outcome.status == "pass":
            script.refusals = []  # what works here may not be turned down elsewhere
        if request.excused:
            script.refusals = [Refusal(0, len(script.statements), (Exception,), (request.excused,))]
        return Observed(
            result,
            reproducer.source(script, request.comparison, self.launch.device),
            [(function, sorted(numbers)) for function, numbers in lines.items()],
            activations.departures(calls, record),
            record.contrasts.get(request.comparison),
            has_reference=request.check.family in FAMILIES,
        )
