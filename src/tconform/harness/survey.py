"""Get the result of every selected case on every subject, running only what is not yet known."""

import dataclasses
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from tconform.errors import Unusable
from tconform.files import digest
from tconform.harness.catalog import Cases, Listed
from tconform.harness.pool import Job, Pool
from tconform.harness.process import Subject
from tconform.harness.store import Store
from tconform.outcomes import CaseResult
from tconform.profiles import case_count, runs_in
from tconform.protocol import Ran

Progress = Callable[[str, int, int], None]  # what is running, cases done, cases in all


@dataclass
class Survey:
    pool: Pool
    cases: Cases
    checks: list[Listed]
    profile: str
    fresh: bool = False
    progress: Progress = lambda _name, _done, _total: None
    only: dict[Subject, set[str]] = field(default_factory=dict)  # narrows the checks for a subject
    results: dict[Subject, dict[str, dict[int, CaseResult]]] = field(default_factory=dict)
    problems: dict[Subject, str] = field(default_factory=dict)  # why a subject would not start
    reached: dict[Subject, set[str]] = field(default_factory=dict)  # files whose changed code ran

    def complete(self, subjects: list[Subject], profile: str | None = None) -> None:
        for _ in self.stream(subjects, profile):
            pass

    def stream(self, subjects: list[Subject], profile: str | None = None) -> Generator[Job]:
        """Yield each job as its results become known, stored ones first."""
        stores = {s: self._store(s) for s in subjects if s not in self.problems}
        jobs = []
        for subject, store in stores.items():
            known = self.results.setdefault(subject, {})
            for check in self._checks_for(subject):
                numbers = range(case_count(profile or self.profile, check.weight))
                missing = set(numbers) - known.setdefault(check.id, {}).keys()
                kept = store.get(check.id) if missing and not self.fresh else {}
                if stored := {n: kept[n] for n in sorted(missing & kept.keys())}:
                    self._note(subject, check.id, stored)
                    yield Job(subject, check.id, list(stored))
                if missing := missing - stored.keys():
                    jobs.append(Job(subject, check.id, sorted(missing)))

        done, total = 0, sum(len(job.numbers) for job in jobs)
        with closing(self.pool.run(jobs, self.cases)) as finished:
            for job, replies in finished:
                if isinstance(replies, Unusable):
                    self.problems[job.subject] = str(replies)
                    continue
                new = {
                    n: replace(ran, result=self._with_cpu_replay(job, n, ran.result))
                    for n, ran in zip(job.numbers, replies, strict=True)
                }
                self._note(job.subject, job.check, new)
                stores[job.subject].put(job.check, _lasting(new))
                done += len(new)
                self.progress(job.subject.build.name, done, total)
                yield job

    def retry_deaths(self, subjects: list[Subject]) -> None:
        """Run again what ended with a dead worker, which a busy machine may have caused."""
        for subject in subjects:
            for check, results in self.results.get(subject, {}).items():
                if lost := [n for n, result in results.items() if result.ending.is_death]:
                    results.update(self.rerun(subject, check, lost))

    def rerun(self, subject: Subject, check: str, numbers: list[int]) -> dict[int, CaseResult]:
        """Run these cases in a process that has run no other."""
        with self.pool.worker(subject) as worker:
            worker.renew()
            cases = [self.cases.nth(check, number).json for number in numbers]
            return dict(zip(numbers, worker.run(check, cases), strict=True))

    def _checks_for(self, subject: Subject) -> list[Listed]:
        only = self.only.get(subject)
        return [
            check
            for check in self.checks
            if (only is None or check.id in only)
            and runs_in(check.needs, self.profile, subject.device)
        ]

    def _note(self, subject: Subject, check: str, replies: dict[int, Ran]) -> None:
        self.results[subject][check] |= {number: ran.result for number, ran in replies.items()}
        self.reached.setdefault(subject, set()).update(*(ran.reached for ran in replies.values()))

    def _with_cpu_replay(self, job: Job, number: int, result: CaseResult) -> CaseResult:
        """A device-side assert says nothing of its cause. The same case on the CPU does."""
        if not result.poisoned or job.subject.device == "cpu":
            return result
        with self.pool.worker(dataclasses.replace(job.subject, device="cpu")) as worker:
            (replayed,) = worker.run(job.check, [self.cases.nth(job.check, number).json])
        on_cpu = replayed.ending.detail if replayed.status == "crash" else replayed.status
        detail = f"{result.ending.detail[:120]}; on the CPU: {on_cpu}"
        ending = replace(result.ending, detail=detail, raised_in=replayed.ending.raised_in)
        return CaseResult(result.comparisons, ending)

    def _store(self, subject: Subject) -> Store[Ran]:
        return Store("results", subject.key and digest([subject.key, self.cases.key]), Ran)


def _lasting(replies: dict[int, Ran]) -> dict[int, Ran]:
    """A death or an error may be the machine's doing, so it is tried again next time."""
    return {
        number: ran
        for number, ran in replies.items()
        if ran.result.status != "error" and not ran.result.ending.is_death
    }
