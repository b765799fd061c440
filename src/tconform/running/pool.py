"""Share out jobs among workers, starting as few as will keep every core busy."""

import queue
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.running.client import Worker
from tconform.running.process import Subject
from tconform.running.protocol import Ran, Ready, Run
from tconform.support.errors import Unusable
from tconform.support.profiles import SIMULATED

# A second worker takes about as long to start as the first needs for this many cases.
WORTH_A_WORKER = 150
WORTH_A_SIMULATING_WORKER = 15


@dataclass(frozen=True)
class Job:
    subject: Subject
    check: str
    numbers: list[int]
    family: str | None = None  # if set, a worker must first import and probe this architecture


class Pool:
    """Lends workers, and keeps the latest ones warm for whatever follows."""

    def __init__(self, catalog: Catalog, size: int, time_limit: int):
        self.catalog, self.size, self.time_limit = catalog, size, time_limit
        self.families: tuple[str, ...] = ()  # that a new worker imports before it runs anything
        self.greetings: dict[Subject, Ready] = {}
        self._idle: list[Worker] = []
        self._lent: set[Worker] = set()
        self._lock = threading.Lock()

    @contextmanager
    def worker(self, subject: Subject) -> Iterator[Worker]:
        with self._lock:
            warm = [worker for worker in self._idle if worker.subject == subject]
            worker = (
                warm[0] if warm else Worker(subject, self.catalog, self.time_limit, self.families)
            )
            self._idle = [other for other in self._idle if other is not worker]
            self._lent.add(worker)
        try:
            yield worker
        except BaseException:
            worker.close()  # it may be in the middle of an answer
            raise
        finally:
            with self._lock:
                self._lent.discard(worker)
                self._idle.append(worker)
                surplus, self._idle = self._idle[: -self.size - 1], self._idle[-self.size - 1 :]
            for spare in surplus:
                spare.close()

    def close(self) -> None:
        with self._lock:
            for worker in self._lent:
                worker.abort()
            for worker in self._idle:
                worker.close()

    def run(self, jobs: list[Job], cases: Cases) -> Generator[tuple[Job, list[Ran] | Unusable]]:
        """Yield each job's results as they come. A subject that cannot start yields that once."""
        board = _Board(jobs)
        finished: queue.SimpleQueue[tuple[Job, list[Ran] | Unusable] | BaseException | None]
        finished = queue.SimpleQueue()

        def work() -> None:
            try:
                while job := board.join():
                    with self.worker(job.subject) as worker:
                        while job:
                            finished.put((job, outcome := self._do(worker, job, cases)))
                            job = board.next(job, give_up=isinstance(outcome, Unusable))
            except BaseException as failure:  # noqa: BLE001 - raised again in the caller's thread
                finished.put(failure)
            finished.put(None)

        threads = [
            threading.Thread(target=work, daemon=True) for _ in range(min(self.size, len(jobs)))
        ]
        for thread in threads:
            thread.start()
        try:
            for _ in threads:
                while item := finished.get():
                    if isinstance(item, BaseException):
                        raise item
                    yield item
        except GeneratorExit:  # the caller has seen enough, and wants the workers back
            board.clear()
            for thread in threads:
                thread.join()
        finally:
            board.clear()

    def _do(self, worker: Worker, job: Job, cases: Cases) -> list[Ran] | Unusable:
        request = Run(self.catalog.checks[job.check], cases.choices(job.check, job.numbers))
        try:
            return worker.replies(request)
        except Unusable as failure:
            return failure
        finally:
            if worker.ready:
                self.greetings[job.subject] = worker.ready


class _Board:
    """The jobs that are left, in order, for each subject."""

    def __init__(self, jobs: list[Job]):
        self._waiting: dict[Subject, deque[Job]] = {}
        self._workers = Counter[Subject]()
        self._taken = defaultdict[Subject, set[str | None]](set)
        self._lock = threading.Lock()
        for job in jobs:
            self._waiting.setdefault(job.subject, deque()).append(job)

    def join(self) -> Job | None:
        """Take the first job of a subject that has no worker, or else of one that needs help."""
        with self._lock:
            for most_workers in range(max(self._workers.values(), default=0) + 1):
                for subject, jobs in self._waiting.items():
                    left = sum(len(job.numbers) for job in jobs)
                    is_slow = subject.device == SIMULATED
                    worth = WORTH_A_SIMULATING_WORKER if is_slow else WORTH_A_WORKER
                    if self._workers[subject] == most_workers and left > worth * most_workers:
                        self._workers[subject] += 1
                        return jobs.popleft()
            return None

    def next(self, last: Job, *, give_up: bool) -> Job | None:
        """Stay with an architecture while it has jobs, and leave others to those who have them."""
        with self._lock:
            jobs, taken = self._waiting[last.subject], self._taken[last.subject]
            if give_up:
                jobs.clear()
            if not jobs:
                return None
            free = (
                j for j in jobs if not j.family or j.family == last.family or j.family not in taken
            )
            jobs.remove(job := next(free, jobs[0]))
            taken.add(job.family)
            return job

    def clear(self) -> None:
        with self._lock:
            for jobs in self._waiting.values():
                jobs.clear()
