"""index.html: one file that works offline. The page draws itself from the data embedded in it."""

import shlex
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from tconform.render import common, markdown
from tconform.results.check_id import parse_id
from tconform.results.harm import group_of, is_a_removal
from tconform.results.schema import (
    SIGNATURE,
    Cause,
    CheckResult,
    Explanation,
    Results,
    SubjectResult,
)
from tconform.results.wording import said

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def page(results: Results) -> str:
    template = _TEMPLATES.get_template("index.html")
    return template.render(signature=SIGNATURE, results=results, data=_data(results))


def _data(results: Results) -> dict[str, Any]:
    checks = {check.id: check.family for subject in results.subjects for check in subject.checks}
    rows = {check: row for row, check in enumerate(sorted(checks))}
    places = {(s.name, s.device, s.dtype): place for place, s in enumerate(results.subjects)}
    # Neighbouring releases mostly have the same cell, so each distinct one is embedded once.
    cells: dict[tuple[Any, ...], int] = {}
    columns = []
    for subject in results.subjects:
        own = {check.id: cells.setdefault(_cell(check), len(cells)) for check in subject.checks}
        columns.append(
            {
                "label": subject.label,
                "problem": subject.problem,
                "environment": msgspec.to_builtins(subject.environment),
                "arguments": _arguments(results, subject),
                "cells": [own.get(check) for check in rows],
            }
        )
    return {
        "checks": [(check, checks[check]) for check in rows],
        "cells": list(cells),
        "columns": columns,
        "causes": [
            _cause(results, cause, rows) | {"column": places.get(_place(cause))}
            for cause in results.causes
        ],
        "bisections": [
            {
                "title": bisected.title,
                "lines": [*map(markdown.headline, bisected.stages), bisected.problem],
                "explanation": _explanation(bisected.explanation),
            }
            for bisected in results.bisections
        ],
        "answer": results.answer and markdown.answer(results.answer).splitlines(),
        "issues": msgspec.to_builtins(results.issues),
    }


def _place(cause: Cause) -> tuple[str, str, str]:
    return cause.after, cause.device, cause.dtype


def _cause(results: Results, cause: Cause, rows: dict[str, int]) -> dict[str, Any]:
    look = "removal" if is_a_removal(cause) else "regression"
    return {
        "step": cause.step,
        "kind": cause.kind,
        "look": look if cause.blocking else "fix" if cause.kind == "fixed" else "other",
        "group": group_of(cause),
        "heading": common.heading(cause),
        "title": cause.title,
        "also": cause.also,
        "circumstances": common.circumstances(cause),
        "accepted": cause.accepted,
        "examples": [(rows[c], cause.examples.get(c, "")[:200]) for c in cause.checks if c in rows],
        "example": rows.get(cause.example.check),
        "symptom": common.symptom(cause),
        "evidence": "\n".join(common.evidence(cause)),
        "blame": common.blame(results, cause),
        "explanation": _explanation(cause.explanation),
    }


def _cell(check: CheckResult) -> tuple[str, str, tuple[str, ...]]:
    """Return the status, one line about it, and the known issues."""
    if check.status == "pass":
        passed = sum(case.status == "pass" for case in check.cases.values())
        return check.status, f"{passed} of {len(check.cases)} cases ran, and passed.", ()
    alike = [case for case in check.cases.values() if case.status == check.status]
    example = next(outcome for outcome in alike[0].outcomes if outcome.status == check.status)
    blame = f"Put down to: {check.blame}. " if check.blame else ""
    line = f"{blame}{len(alike)} of {len(check.cases)} cases. The first: {said(example)}"
    return check.status, common.printable(line), tuple(check.issues)


def _arguments(results: Results, subject: SubjectResult) -> str:
    setting = ["--device", subject.device, "--dtype", subject.dtype]
    cases = ["--profile", results.profile, "--seed", str(results.seed)]
    return shlex.join([subject.name, *setting, *cases, *results.arguments])


def _explanation(explanation: Explanation | None) -> dict[str, Any] | None:
    if explanation is None:
        return None
    return {
        **msgspec.to_builtins(explanation),
        "failure": said(explanation.failure),
        "family": parse_id(explanation.check).family,
        "file": Path(common.reproducer_name(explanation)).name,
    }
