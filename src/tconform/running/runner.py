"""Get the result of every selected case on every subject, running only what is not yet known."""

import dataclasses
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from msgspec.structs import replace

from tconform.models.families import FAMILIES
from tconform.results.outcomes import CaseResult
from tconform.running.cases import Cases
from tconform.running.pool import Job, Pool
from tconform.running.process import Subject
from tconform.running.protocol import Listed, Ran
from tconform.running.store import Store
from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.support.profiles import runs_in

Progress = Callable[[str, int, int], None]  # what is running, cases done, cases in all
CaseKey = tuple[str, int]  # a check, and the number of one of its cases


@dataclass
class Runner:
    pool: Pool
    cases: Cases
    checks: list[Listed]
    profile: str
    fresh: bool = False
    progress: Progress = lambda _name, _done, _total: None
    only: dict[Subject, set[str]] = field(default_factory=dict)  # narrows the checks for a subject
    few: dict[Subject, dict[str, list[int]]] = field(default_factory=dict)  # and this, the cases
    at_quick: frozenset[str] = frozenset()  # checks that run no more than that profile's cases
    skipped: dict[Subject, set[CaseKey]] = field(default_factory=dict)  # unless they are stored
    results: dict[Subject, dict[str, dict[int, CaseResult]]] = field(default_factory=dict)
    problems: dict[Subject, str] = field(default_factory=dict)  # why a subject would not start
    # For each case in which changed code ran: some of the lines.
    reached: dict[Subject, dict[CaseKey, dict[str, list[int]]]] = field(default_factory=dict)
    footprints: dict[Subject, dict[CaseKey, bytes]] = field(default_factory=dict)

    def complete(self, subjects: list[Subject], profile: str | None = None) -> None:
        for _ in self.stream(subjects, profile):
            pass

    def recall(self, subject: Subject, profile: str | None = None) -> Iterator[Job]:
        """Yield the jobs whose results are stored, as each is read."""
        store = self._store(subject)
        for check, missing in self._missing(subject, profile):
            kept = store.get(check) if missing and not self.fresh else {}
            if stored := {n: kept[n] for n in missing if n in kept}:
                self._note(subject, check.id, stored)
                yield Job(subject, check.id, list(stored))

    def stream(self, subjects: list[Subject], profile: str | None = None) -> Generator[Job]:
        """Yield each job as its results become known, stored ones first."""
        stores = {s: self._store(s) for s in subjects if s not in self.problems}
        jobs = []
        for subject in stores:
            yield from self.recall(subject, profile)
            skipped = self.skipped.get(subject, ())
            for check, missing in self._missing(subject, profile):
                if numbers := [n for n in missing if (check.id, n) not in skipped]:
                    family = check.family if check.template else None
                    jobs.append(Job(subject, check.id, numbers, family))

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
                stores[job.subject].put(self.cases.catalog.checks[job.check], _lasting(new))
                done += len(new)
                self.progress(job.subject.build.name, done, total)
                yield job
        self._blame_mistyped_names(list(stores))

    def _blame_mistyped_names(self, subjects: list[Subject]) -> None:
        """If a user's case asks for an attribute that no build has, the suite is at fault."""
        for check in (check for check in self.checks if not check.key):
            sides = [self.results[subject].get(check.id, {}) for subject in subjects]
            for number in {number for side in sides for number in side}:
                ran = [s for s in sides if number in s and s[number].ending.status != "unsupported"]
                if all(side[number].ending.reason == "missing attribute" for side in ran):
                    for side in ran:
                        ending = side[number].ending
                        detail = f"the suite asks for what no build has: {ending.detail}"
                        error = replace(ending, status="error", detail=detail, reason="")
                        side[number] = replace(side[number], ending=error)

    def select(self, checks: list[Listed]) -> None:
        self.checks = checks
        self.pool.families = tuple(dict.fromkeys(c.family for c in checks if c.family in FAMILIES))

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
            cases = self.cases.choices(check, numbers)
            return dict(zip(numbers, worker.run(check, cases), strict=True))

    def _missing(self, subject: Subject, profile: str | None) -> Iterator[tuple[Listed, list[int]]]:
        known = self.results.setdefault(subject, {})
        for check in self._checks_for(subject):
            usual = check.numbers("quick" if check.id in self.at_quick else profile or self.profile)
            numbers = self.few[subject][check.id] if subject in self.few else usual
            yield check, sorted(set(numbers) - known.setdefault(check.id, {}).keys())

    def _checks_for(self, subject: Subject) -> list[Listed]:
        only = self.few.get(subject, self.only.get(subject))
        return [
            check
            for check in self.checks
            if (only is None or check.id in only)
            and runs_in(check.needs, self.profile, subject.device)
        ]

    def _note(self, subject: Subject, check: str, replies: dict[int, Ran]) -> None:
        self.results[subject][check] |= {number: ran.result for number, ran in replies.items()}
        self.reached.setdefault(subject, {}).update(
            {(check, number): ran.reached for number, ran in replies.items() if ran.runs_changes}
        )
        self.footprints.setdefault(subject, {}).update(
            {(check, n): ran.footprint for n, ran in _lasting(replies).items() if ran.footprint}
        )

    def _with_cpu_replay(self, job: Job, number: int, result: CaseResult) -> CaseResult:
        """A device-side assert says nothing of its cause. The same case on the CPU does."""
        if not result.poisoned or job.subject.device == "cpu":
            return result
        with self.pool.worker(dataclasses.replace(job.subject, device="cpu")) as worker:
            (replayed,) = worker.run(job.check, self.cases.choices(job.check, [number]))
        on_cpu = replayed.ending.detail if replayed.status == "crash" else replayed.status
        detail = f"on the CPU: {on_cpu}; on this device: {result.ending.detail}"
        place = replayed.ending.raised_in
        ending = replace(result.ending, detail=detail, raised_in=place)
        return CaseResult(result.comparisons, ending)

    def _store(self, subject: Subject) -> Store[Ran]:
        # A candidate's fault may show only after other checks, so the selection is in its key.
        selection = sorted(check.id for check in self.checks) if subject.baseline else None
        key = subject.key and digest([subject.key, selection])
        return Store(key and f"results/{key}", self.cases.seed, Ran)


def _lasting(replies: dict[int, Ran]) -> dict[int, Ran]:
    """A death or an error may be the machine's doing, so it is tried again next time."""
    return {
        number: ran
        for number, ran in replies.items()
        if ran.result.status != "error" and not ran.result.ending.is_death
    }
