"""Get the result of every selected case on every subject, running only what is not yet known."""

import dataclasses
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tconform.errors import Unusable
from tconform.files import digest
from tconform.harness.catalog import Cases, Listed
from tconform.harness.host import host_digest
from tconform.harness.pool import Job, Pool
from tconform.harness.process import Subject
from tconform.harness.shelf import Shelf
from tconform.harness.worker import died
from tconform.outcomes import CaseResult
from tconform.paths import cache_folder
from tconform.profiles import case_count, runs_in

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

    def complete(self, subjects: list[Subject], profile: str | None = None) -> None:
        for _ in self.stream(subjects, profile):
            pass

    def stream(self, subjects: list[Subject], profile: str | None = None) -> Generator[Job]:
        """Yield each job as its results become known, stored ones first."""
        counts = {
            check.id: case_count(profile or self.profile, check.weight) for check in self.checks
        }
        shelves = {
            subject: self._shelf(subject) for subject in subjects if subject not in self.problems
        }
        jobs = []
        for subject, shelf in shelves.items():
            known = self.results.setdefault(subject, {})
            wanted = self.only.get(subject, counts)
            for check in (
                c for c in counts if c in wanted and runs_in(c, self.profile, subject.device)
            ):
                count, so_far = counts[check], known.get(check, {})
                stored = {} if self.fresh or len(so_far) >= count else shelf.get(check, count)
                known[check] = stored | so_far
                if stored:
                    yield Job(subject, check, sorted(stored))
                if missing := [number for number in range(count) if number not in known[check]]:
                    jobs.append(Job(subject, check, missing))

        done, total = 0, sum(len(job.numbers) for job in jobs)
        with closing(self.pool.run(jobs, self.cases)) as finished:
            for job, results in finished:
                if isinstance(results, Unusable):
                    self.problems[job.subject] = str(results)
                    continue
                new = dict(zip(job.numbers, results, strict=True))
                new = {n: self._with_cpu_replay(job, n, result) for n, result in new.items()}
                self.results[job.subject][job.check] |= new
                # A death or an error may be the machine's doing, so it is tried again next time.
                lasting = [(n, r) for n, r in new.items() if r.status != "error" and not died(r)]
                shelves[job.subject].put(job.check, lasting)
                done += len(new)
                self.progress(job.subject.build.name, done, total)
                yield job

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

    def _shelf(self, subject: Subject) -> Shelf[CaseResult]:
        # Nobody can list all the code that a plug-in runs, and an installed build has no snapshot.
        if subject.plugin or subject.build.package.parent not in subject.build.folders:
            return Shelf(Path(":memory:"), CaseResult)
        settings = [subject.device, subject.dtype, subject.shares_host]
        key = digest([subject.build.digest, self.cases.key, host_digest(), settings])
        return Shelf(cache_folder("results") / f"{key}.db", CaseResult)
