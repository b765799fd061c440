"""What a matrix adds for a plug-in: edges narrowed to the patch, and the answer for its owner."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from tconform.builds.specs import Release
from tconform.results import plugin_answer
from tconform.results.check_id import parse_id
from tconform.results.patterns import Patterns
from tconform.results.schema import Results, SubjectResult
from tconform.results.soundness import trouble
from tconform.results.standing import Standing
from tconform.running.process import Subject
from tconform.workflows import project
from tconform.workflows.plugin_needs import Needs
from tconform.workflows.search import Judged, first_turn
from tconform.workflows.session import Session
from tconform.workflows.trace import arguments_of


@dataclass
class Findings:
    """What is known of the plug-in on each build that has run all selected checks."""

    current: Session
    needs: Needs
    standings: dict[str, Standing] = field(default_factory=dict)
    subjects: dict[str, Subject] = field(default_factory=dict)
    results: list[SubjectResult] = field(default_factory=list)

    def add(self, subjects: list[Subject], results: Results) -> None:
        for subject, result, control in zip(
            subjects, results.subjects, results.controls, strict=True
        ):
            if not trouble([result, control]):
                self.subjects.setdefault(result.name, subject)
                self.results.append(result)
                standing = Standing.of(result, control)
                if (first := self.standings.setdefault(result.name, standing)) is not standing:
                    first.findings += standing.findings  # on another device or dtype
                    first.passes |= standing.passes
                    first.only_agrees_with_itself &= standing.only_agrees_with_itself

    def run(self, releases: list[str]) -> None:
        current = self.current
        subjects = current.subjects(current.builds([Release(Version(name)) for name in releases]))
        current.runner.complete(current.with_controls(subjects))
        current.runner.retry_deaths(current.with_controls(subjects))
        self.needs.settle(subjects, results := current.results("matrix", subjects))
        self.add(subjects, results)

    def narrow_edges(self) -> None:
        """Run the releases on both sides of each edge, until each edge lies between neighbours."""
        tried = set(self.standings)
        while True:
            self.standings = dict(sorted(self.standings.items(), key=lambda item: Version(item[0])))
            patterns = Patterns(list(self.standings.values()))
            edges = [
                name
                for older, newer in pairwise(self.standings.values())
                if patterns.state(older) != patterns.state(newer)
                for name in self._edge(older, newer, patterns)
            ]
            if not (untried := sorted(set(edges) - tried)):
                return
            tried.update(untried)
            self.run(untried)

    def _edge(self, older: Standing, newer: Standing, patterns: Patterns) -> tuple[str, str]:
        """Search with only the checks that tell the two apart."""
        checks = {root.check for side in (older, newer) for root in patterns.roots(side)}
        low, high = Version(older.name), Version(newer.name)
        line = [
            older.name,
            *(str(v) for v in self.current.index.releases if low < v < high),
            newer.name,
        ]
        runner = replace(
            self.current.runner,
            checks=[c for c in self.current.runner.checks if c.id in checks],
            results={},
        )
        few = Findings(replace(self.current, runner=runner), self.needs)

        def probe(position: int) -> Judged:
            few.run([name := line[position]])
            if name not in few.standings:
                return Judged("skip")
            kinds = (
                [root.kind for root in patterns.roots(side)]
                for side in (older, few.standings[name])
            )
            return Judged("good" if next(kinds) == next(kinds) else "bad")

        if not checks:
            return older.name, newer.name
        turn = first_turn(len(line), (Judged("good"), Judged("bad")), probe, width=1)
        return line[turn.before], line[turn.after]

    def what_changed(self, older: str, newer: str, check: str) -> list[str]:
        """Quote what attention receives, where that differs between two builds."""
        family = parse_id(check).family
        attention = "sdpa" if "sdpa" in parse_id(check).parameters else "eager"
        before, after = (
            arguments_of(self.current, self.subjects[name], family, attention).arguments
            for name in (older, newer)
        )
        return [
            f"{name}: {before.get(name, 'not passed')} -> {after.get(name, 'not passed')}"
            for name in before | after
            if before
            and after
            and name.startswith("prefill")
            and before.get(name) != after.get(name)
        ]


def add_answer(
    current: Session, results: Results, subjects: list[Subject], needs: Needs, *, are_releases: bool
) -> None:
    findings = Findings(current, needs)
    findings.add(subjects, results)
    if not findings.standings:
        return
    if are_releases:
        findings.narrow_edges()
    known = list(current.index.known) if are_releases and not current.index.wheelhouse else []
    requirement = project.declared_requirement(Path.cwd())
    results.answer = plugin_answer.answer(
        list(findings.standings.values()),
        {result.name: result.version for result in findings.results},
        known,
        requirement,
        plugin_answer.untested_of_a_plugin(findings.results),
    )
    for before, span in pairwise(results.answer.spans):
        if span.crashes_in:
            span.quote = findings.what_changed(before.last, span.first, span.crashes_in)
