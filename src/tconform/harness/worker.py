"""The harness's end of a worker: ask it things, and outlive whatever happens to it."""

import signal
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from tconform.errors import Unusable
from tconform.files import from_json, to_json
from tconform.harness.process import OUTPUT_LIMIT, Process, Subject
from tconform.outcomes import DIED, ENDING, CaseResult, Outcome
from tconform.protocol import (
    Ended,
    Function,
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

GRACE = 10  # seconds past the worker's own alarm, in case the subject has switched that off


class _Lost(Exception):
    """The worker ended before it answered; the message says how."""


class Worker:
    def __init__(self, subject: Subject, time_limit: int, families: tuple[str, ...]):
        self.subject, self._launch = subject, subject.launch(time_limit, families)
        self._process: Process | None = None
        self._retired = False
        self._requests = 0
        self.ready: Ready | None = None

    def run(
        self, check: str, cases: list[str], transplants: Sequence[tuple[Function, str]] = ()
    ) -> list[CaseResult]:
        return [ran.result for ran in self.replies(Run(check, cases, list(transplants)))]

    def replies(self, request: Run) -> list[Ran]:
        """Run the cases. If the worker is lost, that crash stands for all that are left."""
        replies: list[Ran] = []
        try:
            self._send(request)
            while len(replies) < len(request.cases):
                reply = self._receive(self._limit_for(request.check))
                assert isinstance(reply, Ran)
                replies.append(reply)
                if reply.result.poisoned:
                    self.close()
                    rest = msgspec.structs.replace(request, cases=request.cases[len(replies) :])
                    return replies + self.replies(rest)
        except _Lost as loss:
            replies += [Ran(_crash(loss))] * (len(request.cases) - len(replies))
        return replies

    def observe(self, check: str, case: str, comparison: str, excused: str = "") -> Observed:
        self.renew()
        try:
            self._send(Observe(check, case, comparison, excused))
            reply = self._receive(self._limit_for(check))
        except _Lost as loss:
            return Observed(_crash(loss))
        assert isinstance(reply, Observed)
        if reply.result.poisoned:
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
        self._process = Process(self._launch, preloaded=self._launch.device == "cpu")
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

    def _limit_for(self, check: str) -> int:
        assert self.ready
        return self._launch.limit_for(compiles=check in self.ready.compiling)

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
                raise _Lost(_ending(-signal.SIGALRM, limit))
            answers, reply = from_json(process.channel.recv_bytes(), tuple[int | None, Reply])
        except (EOFError, OSError):
            code = process.wait(GRACE) or 0
            self.close()
            if process.flooded:
                raise _Lost(f"printed more than {OUTPUT_LIMIT >> 20} MiB and was stopped") from None
            said = f" after printing: {process.last_line}" if process.last_line else ""
            raise _Lost(_ending(code, limit) + said) from None
        if isinstance(reply, Ended):
            raise _Lost(_ending(reply.exit_code, limit))
        # If a process dies between requests, the next one answers what was already given up on.
        return reply if answers in {None, self._requests} else self._receive(limit)


def _ending(code: int, limit: int) -> str:
    if code == -signal.SIGALRM:
        return f"hung past the time limit of {limit} s"
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"


def _crash(loss: _Lost) -> CaseResult:
    return CaseResult([], Outcome(ENDING, "crash", detail=f"{DIED}: the process {loss}"))
