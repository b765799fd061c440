"""Markdown: a summary for a pull request, a bisect's report, and the page of invariants."""

import json
import re
from itertools import groupby

from tconform.models.families import OTHER
from tconform.render import common
from tconform.results.check_id import CheckId, parse_id
from tconform.results.harm import group_of
from tconform.results.schema import SIGNATURE, Answer, Bisected, Cause, Explanation, Results, Stage
from tconform.results.wording import said

COMMENT_LIMIT = 60_000  # GitHub takes 65,536 characters in a comment
MOST_DIFF_LINES = 60


def summary(results: Results) -> str:
    if results.bisections:
        return f"<!-- {SIGNATURE} -->\n{bisection_report(results)}"
    blocks = [f"<!-- {SIGNATURE} -->\n## tconform {results.command}"]
    blocks += map(_text, results.verdict.splitlines())
    if results.answer:
        blocks.append(answer(results.answer))
    for group, alike in groupby(results.causes, group_of):  # so that a cut never takes the worst
        blocks.append(f"### {group}")
        blocks += (_cause(results, cause) for cause in alike)
    rows = [["checks", *common.STATUSES], ["---"] * (1 + len(common.STATUSES))]
    rows += [
        [_text(s.label), *(str(common.status_counts(s)[x]) for x in common.STATUSES)]
        for s in results.subjects
    ]
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))

    text = ""
    for block in blocks:
        if len(text) + len(block) > COMMENT_LIMIT:
            return f"{text}The rest is in `index.html`.\n"
        text += f"{block}\n\n"
    return text


def answer(found: Answer) -> str:
    """Write a plug-in's answer, to paste into a pull request."""
    lines = []
    for span in found.spans:
        releases = span.first if span.first == span.last else f"{span.first} to {span.last}"
        lines.append(
            f"- **{_text(releases)}**: {code(span.cause) if span.fails else _text(span.cause)}"
        )
        lines += [f"  - attention's arguments, {code(line)}" for line in span.quote[:6]]
    lines += [
        f"- On every release, so no regression: {code(cause)}" for cause in found.everywhere[:5]
    ]
    if more := found.everywhere[5:]:
        lines.append(f"- On every release: {len(more)} more, in the report")
    passed = (
        f"`transformers{found.specifier}`" if found.specifier else _text(", ".join(found.passed))
    )
    lines += [f"- With {name}, for one: {code(how)}" for name, how in found.exceptions.items()]
    but = ", with those exceptions" * bool(found.exceptions and found.passed)
    lines.append(f"- Run and passed{but}: {passed or 'none'}")
    if found.exceptions:
        declared = json.dumps(dict.fromkeys(found.exceptions, "not supported"))
        lines.append(
            f"- If that is intended, add to the plug-in: {code(f'unsupported = {declared}')}"
        )
    if found.requirement:
        admits = (
            f"admits {', '.join(found.admitted)}, where it fails"
            if found.admitted
            else "admits no release that failed here"
        )
        lines.append(f"- The project's {code(found.requirement)} {admits}.")
    if found.untested:
        lines.append(f"- Not tested: {_text('; '.join(found.untested))}.")
    return "\n".join(lines)


def bisection_report(results: Results) -> str:
    report = "\n\n".join(map(_bisected, results.bisections))
    others = sum(cause.blocking for cause in results.causes) - len(results.bisections)
    if others > 0:
        report += f"\n\nThey differ in {common.counted(others, 'more way')}; narrow `-k` for those."
    return f"{report}\n"


def headline(stage: Stage) -> str:
    was, now = ("bad", "good") if stage.fixes else ("good", "bad")
    title = f" ({stage.title})" if stage.title else ""
    opening = "Fixed: first" if stage.fixes else "First"
    if stage.undecided:
        candidates = ", ".join([*stage.undecided, stage.after])
        return f"{opening} {now} {stage.unit}: one of {candidates}; last {was}: {stage.before}."
    return f"{opening} {now} {stage.unit}: {stage.after}{title}; last {was}: {stage.before}."


def invariants(checks: list[tuple[str, str]]) -> str:
    """Write the page of invariants from each check's id and promise."""
    blocks = [
        "# Invariants",
        "Generated from the docstrings in `suites/` by `tconform checks --family all --markdown`.\n"
        "A check is an invariant at fixed parameters; its id is `suite/invariant[parameters]`.\n"
        "The family `other` stands for each architecture that has no reference.",
    ]
    promises = {parse_id(check).invariant: promise for check, promise in checks}
    ids = sorted((parse_id(check) for check, _ in checks), key=lambda name: name.suite)
    for suite, in_suite in groupby(ids, lambda name: name.suite):
        blocks.append(f"## {suite}")
        for invariant in dict.fromkeys(name.invariant for name in in_suite):
            blocks += [f"### `{invariant}`", promises[invariant]]
            alike = [name for name in ids if name.invariant == invariant]
            blocks += [_grid(list(part)) for _, part in groupby(alike, _kind_of_grid)]
    return "\n\n".join(blocks)


def _kind_of_grid(check: CheckId) -> tuple[bool, int]:
    return check.family == OTHER, len(check.parameters)


def _grid(checks: list[CheckId]) -> str:
    parameters = [(check.family, *check.parameters) for check in checks]
    axes = " by ".join(", ".join(dict.fromkeys(axis)) for axis in zip(*parameters, strict=True))
    return f"{common.counted(len(checks), 'check')}: {axes}."


def _cause(results: Results, cause: Cause) -> str:
    about = "; ".join(filter(None, [common.heading(cause), common.circumstances(cause)]))
    line = f"- {_text(cause.step)}: **{_text(cause.title)}** ({_text(about)})"
    line += "".join(f"\n  - Also: {_text(title)}" for title in cause.also)
    if cause.accepted:
        line += f"\n  - Reason: {_text(cause.accepted)}"
    if cause.shown:
        return f"{line}\n\n{_fenced(chr(10).join(common.evidence(cause)))}"
    if cause.blocking:
        line += f"\n  - {code(cause.example.check)}: {code(common.symptom(cause))}"
    for words in common.blame(results, cause) if cause.explanation else ():
        lead, _, rest = words.partition(": ")
        line += f"\n  - {lead}: {code(rest)}"
    return line


def _bisected(bisected: Bisected) -> str:
    blocks = [f"## {_text(bisected.title)}"]
    for stage in bisected.stages:
        blocks.append(f"**{_text(headline(stage))}**")
        if stage.flips > 1:
            blocks.append(
                f"History flips {stage.flips} times among the builds run; this is the first."
            )
        verdicts = ", ".join(f"{_text(name)} {verdict}" for name, verdict, _ in stage.tried)
        lines = [
            f"- Ran {len(stage.tried)} of {common.counted(stage.builds, stage.unit)}: {verdicts}."
        ]
        lines += [
            f"- Skipped {_text(n)}: {code(why)}"
            for n, verdict, why in stage.tried
            if verdict == "skip"
        ]
        blocks.append("\n".join(lines))
    if bisected.problem:
        blocks.append(f"Could not be followed further: {_text(bisected.problem)}")
    elif bisected.explanation:
        blocks += _explained(bisected.explanation)
    elif said := next(
        (why for _, verdict, why in bisected.stages[-1].tried if verdict == "bad"), ""
    ):
        blocks.append(f"On a bad build: {code(said)}")
    return "\n\n".join(blocks)


def _explained(explanation: Explanation) -> list[str]:
    blocks = [
        "### The case",
        _fenced(f"{explanation.check}\n{explanation.words}\nResult: {said(explanation.failure)}"),
        *filter(None, [_text(explanation.departure)]),
    ]
    if culprit := explanation.culprit:
        place = f"{code(culprit.function.name)} in {code(culprit.function.file)}"
        diff = "\n".join(culprit.diff.splitlines()[:MOST_DIFF_LINES])
        blocks += ["### Culprit", f"{place}: {culprit.evidence}.", _fenced(diff, "diff")]
    elif names := [code(suspect.function.name) for suspect in explanation.suspects[:5]]:
        blocks.append(f"No culprit was confirmed. Changed functions that ran: {', '.join(names)}.")
    if explanation.reproducer:
        blocks += ["### Reproducer", _fenced(explanation.reproducer.rstrip(), "python")]
    return blocks


def _text(text: str) -> str:
    """Keep outside text from becoming markup, a link or a mention."""
    one_line = " ".join(common.printable(text).split())
    escaped = re.sub(r"([\\`*\[\]<|~$&]|(?<!\w)_|_(?!\w)|^[#>+-])", r"\\\1", one_line)
    return re.sub(r"(@|:(?=//)|(?<=www)\.)", "\\1\u200b", escaped)


def code(text: str) -> str:
    one_line = " ".join(common.printable(text).split())
    ticks = "`" * (_longest_ticks(one_line) + 1)
    return f"{ticks} {one_line} {ticks}" if "`" in one_line else f"`{one_line}`"


def _fenced(text: str, language: str = "") -> str:
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    return f"{ticks}{language}\n{common.printable(text)}\n{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
