"""index.html: one file that works offline. The page draws itself from the data embedded in it."""

import shlex
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from tconform.render import common, markdown
from tconform.results.schema import SIGNATURE, CheckResult, Explanation, Results, SubjectResult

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
    # Neighbouring releases mostly have the same cell, so each distinct one is embedded once.
    cells: dict[tuple[Any, ...], int] = {}
    columns = []
    for subject in results.subjects:
        own = {check.id: cells.setdefault(_cell(check), len(cells)) for check in subject.checks}
        columns.append(
            {
                "label": subject.label,
                "key": [subject.name, subject.device, subject.dtype],
                "problem": subject.problem,
                "environment": msgspec.to_builtins(subject.environment),
                "arguments": _arguments(results, subject),
                "cells": [own.get(check) for check in sorted(checks)],
            }
        )
    return {
        "checks": sorted(checks.items()),
        "cells": list(cells),
        "columns": columns,
        "changes": [[c.check, c.after, c.device, c.dtype, c.kind] for c in results.changes],
        "causes": [
            {
                "step": cause.step,
                "key": [cause.after, cause.device, cause.dtype],
                "heading": common.heading(cause),
                "title": cause.title,
                "blocking": cause.blocking,
                "accepted": cause.accepted,
                "checks": cause.checks,
                "families": common.families(cause),
                "evidence": "\n".join(common.evidence(cause)),
                "symptom": common.symptom(cause),
                "explanation": _explanation(cause.explanation),
            }
            for cause in results.causes
        ],
        "bisections": [
            {
                "title": bisected.title,
                "lines": [markdown.headline(stage) for stage in bisected.stages],
                "explanation": _explanation(bisected.explanation),
            }
            for bisected in results.bisections
        ],
        "answer": results.answer and markdown.answer(results.answer),
        "issues": msgspec.to_builtins(results.issues),
    }


def _cell(check: CheckResult) -> tuple[str, str, tuple[str, ...]]:
    """Return the status, one line about it, and the known issues."""
    if check.status == "pass":
        passed = sum(case.status == "pass" for case in check.cases.values())
        return check.status, f"{passed} of {len(check.cases)} cases ran, and passed.", ()
    alike = [case for case in check.cases.values() if case.status == check.status]
    example = next(outcome for outcome in alike[0].outcomes if outcome.status == check.status)
    blame = f"Put down to: {check.blame}. " if check.blame else ""
    line = f"{blame}{len(alike)} of {len(check.cases)} cases. The first: {common.said(example)}"
    return check.status, common.printable(line), tuple(check.issues)


def _arguments(results: Results, subject: SubjectResult) -> str:
    setting = ["--device", subject.device, "--dtype", subject.dtype]
    cases = ["--profile", results.profile, "--seed", str(results.seed)]
    return shlex.join([subject.name, *setting, *cases, *results.arguments])


def _explanation(explanation: Explanation | None) -> dict[str, Any] | None:
    if explanation is None:
        return None
    return {**msgspec.to_builtins(explanation), "failure": common.said(explanation.failure)}
