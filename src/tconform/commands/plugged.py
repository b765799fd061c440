"""What a matrix adds for a plug-in: edges narrowed to the patch, and the answer for its owner."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from tconform.commands.session import Session
from tconform.commands.trace import arguments_of
from tconform.harness.process import Subject
from tconform.harness.search import Answer, first_turn
from tconform.harness.specs import Release
from tconform.harness.tally import trouble
from tconform.plugins import answer, project
from tconform.plugins.answer import Standing
from tconform.results import Results, SubjectResult


@dataclass
class Findings:
    """What is known of the plug-in on each build that has run all selected checks."""

    current: Session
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

    def run(self, releases: list[str]) -> None:
        current = self.current
        subjects = current.subjects(current.builds([Release(Version(name)) for name in releases]))
        current.survey.complete(current.with_controls(subjects))
        current.survey.retry_deaths(current.with_controls(subjects))
        self.add(subjects, current.results("matrix", subjects))

    def narrow_edges(self) -> None:
        """Run the releases on both sides of each edge, until each edge lies between neighbours."""
        tried = set(self.standings)
        while True:
            self.standings = dict(sorted(self.standings.items(), key=lambda item: Version(item[0])))
            constant = answer.fail_wherever_they_run(list(self.standings.values()))
            edges = [
                name
                for older, newer in pairwise(self.standings.values())
                if older.state(constant) != newer.state(constant)
                for name in self._edge(older, newer, constant)
            ]
            if not (untried := sorted(set(edges) - tried)):
                return
            tried.update(untried)
            self.run(untried)

    def _edge(self, older: Standing, newer: Standing, constant: set[str]) -> tuple[str, str]:
        """Search with only the checks that tell the two apart."""
        checks = {root.check for side in (older, newer) for root in side.roots(constant)}
        low, high = Version(older.name), Version(newer.name)
        line = [
            older.name,
            *(str(v) for v in self.current.index.releases if low < v < high),
            newer.name,
        ]
        survey = replace(
            self.current.survey,
            checks=[c for c in self.current.survey.checks if c.id in checks],
            results={},
        )
        few = Findings(replace(self.current, survey=survey))

        def probe(position: int) -> Answer:
            few.run([name := line[position]])
            if name not in few.standings:
                return Answer("skip")
            kinds = (
                [root.kind for root in side.roots(constant)]
                for side in (older, few.standings[name])
            )
            return Answer("good" if next(kinds) == next(kinds) else "bad")

        if not checks:
            return older.name, newer.name
        turn = first_turn(len(line), (Answer("good"), Answer("bad")), probe, width=1)
        return line[turn.before], line[turn.after]

    def what_changed(self, older: str, newer: str, check: str) -> list[str]:
        """Quote what attention receives, where that differs between two builds."""
        family, *parameters = check[:-1].partition("[")[2].split("-")
        attention = "sdpa" if "sdpa" in parameters else "eager"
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
    current: Session, results: Results, subjects: list[Subject], *, are_releases: bool
) -> None:
    findings = Findings(current)
    findings.add(subjects, results)
    if not findings.standings:
        return
    if are_releases:
        findings.narrow_edges()
    known = list(current.index.known) if are_releases and not current.index.wheelhouse else []
    requirement = project.declared_requirement(Path.cwd())
    results.answer = answer.answer(
        list(findings.standings.values()), findings.results, known, requirement
    )
    for before, span in pairwise(results.answer.spans):
        if span.crashes_in:
            span.quote = findings.what_changed(before.last, span.first, span.crashes_in)
