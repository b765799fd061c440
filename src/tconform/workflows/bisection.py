"""Narrow a change down to a release, and then to a commit."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tconform.builds.git import Repository
from tconform.builds.index import Index
from tconform.builds.specs import Commit, Release, Spec
from tconform.results.schema import Stage
from tconform.running.process import Subject
from tconform.support.errors import Unusable
from tconform.workflows.search import Judged, first_turn

BuildTest = Callable[[Subject], Judged]
# A probe that answers at random gets through this many reruns of both sides 1 time in 256 at most.
RERUNS = 4


@dataclass
class Bisection:
    probe: BuildTest
    subject: Callable[[Spec], Subject]
    index: Index
    repository: Repository | None
    width: int
    progress: Callable[[str], None]
    answers: dict[Spec, Judged] = field(default_factory=dict)
    assumed: set[Spec] = field(default_factory=set)  # their answers were not observed
    stages: list[Stage] = field(default_factory=list)

    def run(self, good: Spec, bad: Spec) -> tuple[Spec, Spec]:
        """Return the good and the bad build that lie nearest each other."""
        self.check_ends(good, bad)
        older, newer = self._in_order(good, bad)
        if isinstance(older, Release) and isinstance(newer, Release):
            between = [v for v in self.index.releases if older.version < v < newer.version]
            older, newer = self._search("release", [older, *map(Release, between), newer])
        if self.repository:
            older, newer = self._commits(self.repository, older, newer)
        elif not self.stages:
            self._search("build", [older, newer])
        return (older, newer) if self.ask(older).verdict == "good" else (newer, older)

    def ask(self, spec: Spec) -> Judged:
        if spec not in self.answers:
            self.progress(spec.name)
            try:
                self.answers[spec] = self.probe(self.subject(spec))
            except Unusable as problem:
                self.answers[spec] = Judged("skip", str(problem))
        return self.answers[spec]

    def check_ends(self, good: Spec, bad: Spec) -> None:
        with ThreadPoolExecutor(self.width) as pool:
            answers = list(pool.map(self.ask, (good, bad)))
        for spec, answer, wanted in zip((good, bad), answers, ("good", "bad"), strict=True):
            if answer.verdict != wanted:
                found = "cannot be tested" if answer.verdict == "skip" else f"is {answer.verdict}"
                reason = f": {answer.reason}" if answer.reason else ""
                raise Unusable(f"--{wanted} {spec.name} {found}{reason}")

    def _in_order(self, good: Spec, bad: Spec) -> tuple[Spec, Spec]:
        if self.repository and isinstance(good, Commit) and isinstance(bad, Commit):
            base = self.repository.merge_base(good.sha, bad.sha)
            if base in {good.sha, bad.sha}:
                return (good, bad) if base == good.sha else (bad, good)
        versions = [Version(self.subject(spec).build.version or "0") for spec in (good, bad)]
        return (bad, good) if versions[0] > versions[1] else (good, bad)

    def _commits(self, repository: Repository, older: Spec, newer: Spec) -> tuple[Spec, Spec]:
        def commit(sha: str) -> Commit:
            return Commit(sha[:10], repository.path, sha)

        shas = [commit_of(spec, repository) for spec in (older, newer)]
        if not (shas[0] and shas[1]):
            lacking = (older, newer)[bool(shas[0])].name
            raise Unusable(f"{repository.path} has no tag or commit for {lacking}; fetch its tags")
        # A minor's last patch is on a branch of its own, which the next minor does not contain.
        base, tip = repository.merge_base(shas[0], shas[1]), shas[1]
        start = self.ask(older)
        if base != shas[0] and self.ask(commit(base)).verdict == self.ask(newer).verdict:
            tip, start = (
                shas[0],
                self.ask(commit(base)),
            )  # the older one's own branch made the change
        while True:
            line = [commit(base), *map(commit, repository.changes(base, tip))]
            if self.ask(line[0]).verdict == "skip":
                self.answers[line[0]] = replace(start, reason="assumed, since it cannot be tested")
                self.assumed.add(line[0])
            if {self.ask(line[0]).verdict, self.ask(line[-1]).verdict} != {"good", "bad"}:
                raise Unusable(f"the commits {base[:10]}..{tip[:10]} do not show the change")
            before, after = self._search("commit", line)
            assert isinstance(after, Commit)
            self.stages[-1].title = repository.title(after.sha)
            parents = repository.parents(after.sha)
            if len(parents) < 2 or self.ask(commit(parents[1])).verdict != self.ask(after).verdict:
                return before, after
            base, tip = repository.merge_base(parents[0], parents[1]), parents[1]  # into the merge
            if self.ask(commit(base)).verdict != self.ask(before).verdict:
                return before, after

    def _confirm(self, *sides: Spec) -> None:
        """Name no culprit unless the builds on both sides of it keep giving the same answers."""
        specs = [spec for spec in sides if spec not in self.assumed] * RERUNS
        with ThreadPoolExecutor(self.width) as pool:
            answers = pool.map(lambda spec: self.probe(self.subject(spec)), specs)
            for spec, again in zip(specs, answers, strict=True):
                if again.verdict != (first := self.ask(spec).verdict):
                    pool.shutdown(cancel_futures=True)
                    raise Unusable(
                        f"the test is flaky, so it points to no culprit: {spec.name} was {first} "
                        f"in one run and {again.verdict} in another"
                    )

    def _search(self, unit: str, line: Sequence[Spec]) -> tuple[Spec, Spec]:
        ends = (self.ask(line[0]), self.ask(line[-1]))
        turn = first_turn(len(line), ends, lambda position: self.ask(line[position]), self.width)
        self._confirm(line[turn.before], line[turn.after])
        self.stages.append(
            Stage(
                unit=unit,
                fixes=ends[1].verdict == "good",
                before=line[turn.before].name,
                after=line[turn.after].name,
                undecided=[spec.name for spec in line[turn.before + 1 : turn.after]],
                flips=turn.flips,
                builds=len(line),
                tried=[
                    (line[n].name, a.verdict, a.reason) for n, a in sorted(turn.answers.items())
                ],
            )
        )
        return line[turn.before], line[turn.after]


def commit_of(spec: Spec, repository: Repository) -> str | None:
    if isinstance(spec, Commit):
        return spec.sha
    return repository.commit_of(f"v{spec.name}") if isinstance(spec, Release) else None
