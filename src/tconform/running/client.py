"""The harness's end of a worker: ask it things, and outlive whatever happens to it."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from tconform.models.blueprint import Blueprint
from tconform.results.behaviour import Behaviour
from tconform.results.outcomes import ENDING, CaseResult, Outcome, Reason
from tconform.results.schema import Function
from tconform.running.catalog import Catalog
from tconform.running.process import OUTPUT_LIMIT, Process, Subject
from tconform.running.protocol import (
    Attempt,
    Attempted,
    Draft,
    Drafted,
    Ended,
    Examine,
    Examined,
    Families,
    Listed,
    ListFamilies,
    Observe,
    Observed,
    Ran,
    Ready,
    Received,
    Renew,
    Reply,
    Request,
    Run,
    Trace,
)
from tconform.support.errors import Unusable
from tconform.support.files import from_json, to_json
from tconform.support.profiles import WITH_ACCELERATE

GRACE = 10  # seconds past the worker's own alarm, in case the subject has switched that off


@dataclass
class _Lost(Exception):
    """The worker ended before it answered."""

    how: str
    more: str = ""
    reason: Reason = "died"

    def __str__(self) -> str:
        return self.how + self.more


class Worker:
    def __init__(
        self, subject: Subject, catalog: Catalog, time_limit: int, families: tuple[str, ...]
    ):
        self._checks, self._has_run_users_suite = catalog.checks, False
        self.subject, self._whole_launch = subject, subject.launch(time_limit, families)
        self._launch = msgspec.structs.replace(self._whole_launch, accelerate=None)
        self._process: Process | None = None
        self._retired = False
        self._requests = 0
        self.ready: Ready | None = None

    def run(
        self, check: str, cases: list[str], transplants: Sequence[tuple[Function, str]] = ()
    ) -> list[CaseResult]:
        return [
            ran.result for ran in self.replies(Run(self._checks[check], cases, list(transplants)))
        ]

    def replies(self, request: Run) -> list[Ran]:
        """Run the cases. If the worker is lost, that crash stands for all that are left."""
        self._equip_for(request.check)
        if self._has_run_users_suite and request.check.key:
            self.renew()  # what that left behind must not reach a result that is stored
        self._has_run_users_suite = not request.check.key
        replies: list[Ran] = []
        try:
            self._send(request)
            while len(replies) < len(request.cases):
                reply = self._receive(self._launch.limit_for(request.check))
                assert isinstance(reply, Ran)
                replies.append(reply)
                if reply.result.poisoned:
                    self.close()
                    rest = msgspec.structs.replace(request, cases=request.cases[len(replies) :])
                    return replies + self.replies(rest)
        except _Lost as loss:
            replies += [Ran(_crash(loss))] * (len(request.cases) - len(replies))
        return replies

    def observe(
        self,
        check: str,
        case: str,
        comparison: str,
        excused: str = "",
        *,
        is_own_truth: bool = False,
    ) -> Observed:
        self._equip_for(self._checks[check])
        self.renew()
        try:
            self._send(Observe(self._checks[check], case, comparison, excused, is_own_truth))
            reply = self._receive(self._launch.limit_for(self._checks[check]))
        except _Lost as loss:
            return Observed(_crash(loss))
        assert isinstance(reply, Observed)
        if reply.result.poisoned:
            self.close()
        return reply

    def attempt(self, script: str, check: Listed) -> Attempted:
        self._equip_for(check)
        try:
            self._send(Attempt(script, limit := self._launch.limit_for(check)))
            reply = self._receive(limit)
        except _Lost as loss:
            return Attempted(f"the process {loss.how}")
        assert isinstance(reply, Attempted)
        if self._launch.device != "cpu" and "device-side assert" in reply.failure:
            self.close()
        return reply

    def trace(self, request: Trace) -> Received:
        try:
            self._send(request)
            reply = self._receive(self._launch.time_limit)
        except _Lost as loss:
            return Received({}, _crash(loss).ending)
        assert isinstance(reply, Received)
        return reply

    def families(self) -> dict[str, str]:
        reply = self._ask(ListFamilies(), "could not list its architectures")
        assert isinstance(reply, Families)
        return reply.folders

    def draft(self, model_type: str, seed: int, own_file: str | None) -> Blueprint:
        reply = self._ask(Draft(model_type, seed, own_file), f"could not build {model_type}")
        assert isinstance(reply, Drafted)
        return reply.blueprint

    def examine(self, request: Examine) -> Behaviour:
        limit = self._launch.checkpoint_limit
        reply = self._ask(request, f"could not run {request.folder}", limit)
        self.renew()  # which frees the model, and forgets any code that came with it
        assert isinstance(reply, Examined)
        return reply.behaviour

    def _equip_for(self, check: Listed) -> None:
        """transformers takes other paths once it finds accelerate, so only some checks get that."""
        folder = self._whole_launch.accelerate if check.needs in WITH_ACCELERATE else None
        if folder != self._launch.accelerate:
            self.close()
            self._launch = msgspec.structs.replace(self._launch, accelerate=folder)

    def _ask(self, request: Request, failure: str, limit: int = 0) -> Reply:
        try:
            self._send(request)
            return self._receive(limit or self._launch.start_limit)
        except _Lost as loss:
            raise Unusable(f"{self.subject.build.name} {failure}: the process {loss}") from None

    def renew(self) -> None:
        """See to it that the next case runs in a process that has run none."""
        if self._process:
            with suppress(_Lost):  # which is the point
                self._send(Renew())
                self._receive(self._launch.time_limit)

    def start(self) -> None:
        if self._process:
            return
        if self._retired:
            raise Unusable("the run was stopped")
        # Importing torch may already touch the GPU, which no fork could then use.
        self._process = Process(self._launch, preloaded=self._launch.device != "cuda")
        try:
            reply = self._receive(self._launch.start_limit)
        except _Lost as loss:
            raise Unusable(
                f"{self.subject.build.name} cannot be imported: the process {loss}"
            ) from None
        assert isinstance(reply, Ready)
        self.ready = reply

    def abort(self) -> None:
        """Stop at once and for good. Safe to call from another thread."""
        self._retired = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _send(self, request: Request) -> None:
        self.start()
        assert self._process
        self._process.printed = 0
        self._requests += 1
        with suppress(OSError):  # the reply that does not come tells why
            self._process.channel.send_bytes(to_json((self._requests, request)))

    def _receive(self, limit: int) -> Reply:
        process = self._process
        assert process
        try:
            if not process.channel.poll(limit + GRACE):
                self.close()
                raise _loss(-signal.SIGALRM, limit)
            answers, reply = from_json(process.channel.recv_bytes(), tuple[int | None, Reply])
        except (EOFError, OSError):
            code = process.wait(GRACE) or 0
            self.close()
            if process.flooded:
                raise _Lost(f"printed more than {OUTPUT_LIMIT >> 20} MiB and was stopped") from None
            said = f" after printing: {process.last_line}" if process.last_line else ""
            raise _loss(code, limit, said) from None
        if isinstance(reply, Ended):
            raise _loss(reply.exit_code, limit)
        # If a process dies between requests, the next one answers what was already given up on.
        return reply if answers in {None, self._requests} else self._receive(limit)


def _loss(code: int, limit: int, said: str = "") -> _Lost:
    if code == -signal.SIGALRM:
        return _Lost("hung past the time limit", f" of {limit} s{said}", "hung")
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    return _Lost(how, said)


def _crash(loss: _Lost) -> CaseResult:
    detail = f"WorkerDied: the process {loss}"
    ending = Outcome(ENDING, "crash", detail=detail, reason=loss.reason, named=loss.how)
    return CaseResult([], ending)
