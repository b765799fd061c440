"""What a matrix adds for a plug-in: edges narrowed to the patch, and the answer for its owner."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from tconform.commands.session import Session
from tconform.commands.trace import arguments_of
from tconform.harness.process import Subject
from tconform.harness.search import Answer, first_turn
from tconform.harness.specs import Release
from tconform.plugins import answer, project
from tconform.plugins.answer import Standing
from tconform.results import Results, Span, SubjectResult


def add_answer(
    current: Session, results: Results, subjects: list[Subject], are_releases: bool
) -> None:
    setting = (subjects[0].device, subjects[0].dtype)
    known = list(current.index.known) if are_releases else []
    pairs = [
        (s, c) for s, c in zip(results.subjects, results.controls, strict=True) if not s.problem
    ]
    standings = _standings(pairs)
    if are_releases:
        standings.sort(key=lambda standing: Version(standing.name))
    if not standings:
        return
    by_name = {s.build.name: s for s in subjects if (s.device, s.dtype) == setting}

    def narrow(
        older: Standing, newer: Standing, checks: set[str], state: Callable[[Standing], str]
    ) -> tuple[str, str]:
        ends = (older.name, newer.name)
        between = (
            [v for v in current.index.releases if Version(ends[0]) < v < Version(ends[1])]
            if are_releases
            else []
        )
        line = [ends[0], *map(str, between), ends[1]]
        survey = replace(
            current.survey, checks=[c for c in current.survey.checks if c.id in checks], results={}
        )
        narrowed = replace(current, survey=survey)
        at_first = state(replace(older, findings=[f for f in older.findings if f.check in checks]))

        def probe(position: int) -> Answer:
            own = narrowed.subjects(narrowed.builds([Release(between[position - 1])]))
            survey.complete(narrowed.with_controls(own))
            found = narrowed.results("matrix", own)
            if any(subject.problem or subject.errors for subject in found.subjects):
                return Answer("skip")
            by_name[line[position]] = own[0]
            (standing,) = _standings(list(zip(found.subjects, found.controls, strict=True)))
            return Answer("good" if state(standing) == at_first else "bad")

        turn = first_turn(len(line), (Answer("good"), Answer("bad")), probe, width=1)
        return line[turn.before], line[turn.after]

    requirement = project.declared_requirement(Path.cwd())
    results.answer = answer.answer(standings, results.subjects, known, requirement, narrow)
    for before, span in pairwise(results.answer.spans):
        if span.crashes:
            span.quote = _what_changed(current, by_name[before.last], by_name[span.first], span)


def _standings(pairs: list[tuple[SubjectResult, SubjectResult]]) -> list[Standing]:
    """Give each build one standing, which holds its findings on all devices and dtypes."""
    merged: dict[str, Standing] = {}
    for subject, control in pairs:
        standing = Standing.of(subject, control)
        first = merged.setdefault(subject.name, standing)
        if first is not standing:
            first.findings += standing.findings
    return list(merged.values())


def _what_changed(current: Session, older: Subject, newer: Subject, span: Span) -> list[str]:
    """Quote what attention receives, where that differs across the edge."""
    family, *parameters = str(span.check)[:-1].partition("[")[2].split("-")
    attention = "sdpa" if "sdpa" in parameters else "eager"
    before, after = (
        arguments_of(current, s.control, family, attention).arguments for s in (older, newer)
    )
    changed = {name: (before.get(name), after.get(name)) for name in before | after}
    return [
        f"{name}: {was or 'not passed'} -> {now or 'not passed'}"
        for name, (was, now) in changed.items()
        if was != now and name.startswith("prefill")
    ]
