"""What a run prints: at most one screen that leads with the worst, and any one finding in full."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tconform.render import common, markdown
from tconform.render.folder import entries_file
from tconform.results import accept
from tconform.results.harm import Harm, group_of, harm_of
from tconform.results.schema import Cause, Explanation, Results, SubjectResult
from tconform.results.wording import said

MOST_LINES = 50
MOST_DETAILED = 3
MOST_BUILDS = 6  # that get a row of counts
WIDEST = 160
COLOURS = {Harm.SILENT: "bold red", Harm.CRASH: "bold red", Harm.RARE: "bold yellow"}
Line = tuple[str, str | None]  # and its style


def screen(results: Results, out: Path) -> list[Line]:
    """Share out the room: the verdict first, then the findings, and then the rest while it fits."""
    ending: list[Line] = [("", None), *_plain(_pointers(results, out))]
    ending += [(line, "bold") for line in results.verdict.splitlines()]
    if results.answer:
        answer = markdown.answer(results.answer).splitlines()
        if len(ending) + len(answer) >= MOST_LINES:
            answer = [line for line in answer if not line.startswith(" ")]
        ending += _plain(["", *answer])
    warnings = _plain([*map(_cut, _warnings(results.subjects))][:4])
    room = MOST_LINES - len(ending) - len(warnings)
    # A plug-in's answer says what its findings would, and says it better.
    findings = [] if results.answer else _findings(results, out, room)
    room -= len(findings)
    entries = _entries(results) * (len(_entries(results)) <= room)
    room -= len(entries)
    counts = _counts(results.subjects) * (len(results.subjects) <= min(room, MOST_BUILDS))
    standing = _standing_faults(results, room - len(counts))
    return [*findings, *_plain([*standing, *counts]), *warnings, *ending, *_plain(entries)]


def finding(results: Results, number: int, out: Path) -> list[str]:
    cause = results.causes[number - 1]
    lines = [f"{number}. {cause.title}", f"{cause.step}: {common.heading(cause)}"]
    lines += [common.circumstances(cause), *(f"Also: {title}" for title in cause.also), ""]
    lines += [f"Accepted: {cause.accepted}"] * bool(cause.accepted)
    lines += _details(results, cause, out, is_brief=False)
    if issue := results.issues.get(cause.title):
        lines.append(f"The ledger has it as: {issue.kind} {issue.link}".strip())
    lines += ["", f"In {common.counted(len(cause.checks), 'check')}:"]
    lines += [f"  {check}: {cause.examples.get(check, '')}".rstrip(": ") for check in cause.checks]
    if cause.explanation and (culprit := cause.explanation.culprit):
        lines += ["", culprit.diff]
    return lines + (["", cause.explanation.reproducer] if cause.explanation else [])


def explanation_lines(explanation: Explanation) -> list[str]:
    return [*explanation.words.splitlines(), *filter(None, [explanation.departure])]


def _plain(lines: Sequence[str]) -> list[Line]:
    return [(line, None) for line in lines]


def _cut(line: str) -> str:
    line = line.replace("\n", " ")
    return line if len(line) <= WIDEST else f"{line[: WIDEST - 3]}..."


def _pointers(results: Results, out: Path) -> list[str]:
    place = "" if out == Path("reports/latest") else f" {shlex.quote(str(out))}"
    lines = [f"Report: {out / 'index.html'}"]
    lines += [f"To see a finding in full: tconform show NUMBER{place}"] * bool(
        results.causes and not results.answer
    )
    if results.command == "gate" and any(cause.blocking for cause in results.causes):
        file = entries_file(out)
        lines.append(f"To accept intended changes, copy their entries from {file}.")
    return lines


def _findings(results: Results, out: Path, room: int) -> list[Line]:
    numbered = list(enumerate(results.causes, start=1))
    blocking = [(number, cause) for number, cause in numbered if cause.blocking]
    groups = {name: [*found] for name, found in groupby(blocking, lambda f: group_of(f[1]))}
    has_steps = len({cause.step for cause in results.causes}) > 1
    quiet = _quiet([cause for cause in results.causes if not cause.blocking])
    room -= len(quiet) + 2 * len(groups)  # a heading, and a line for those that are left out

    # Each group gets a few lines, however many a worse one could fill.
    shares = dict.fromkeys(groups, 0)
    detailed = {n for n, cause in blocking[:MOST_DETAILED] if cause.shown or len(blocking) < 12}
    room -= sum(len(_details(results, c, out, is_brief=True)) for n, c in blocking if n in detailed)
    for most in (3, 12, MOST_LINES):
        for name, found in groups.items():
            more = max(0, min(min(most, len(found)) - shares[name], room))
            shares[name], room = shares[name] + more, room - more

    lines: list[Line] = []
    for name, found in groups.items():
        lines.append((f"{name}:", COLOURS.get(harm_of(found[0][1]), "bold")))
        for number, cause in found[: shares[name]]:
            step = f"{cause.step}  " * (has_steps or cause.device != "cpu")
            about = (
                f" [{about}]" if (about := common.circumstances(cause)) and not cause.shown else ""
            )
            lines.append((_cut(f"{number:3}  {step}{cause.title}{about}"), None))
            details = _details(results, cause, out, is_brief=True) if number in detailed else []
            lines += _plain([f"       {line}" for line in details])
        if rest := found[shares[name] :]:
            lines.append((f"     and {len(rest)} more, from number {rest[0][0]}", None))
    return lines + _plain(quiet)


def _details(results: Results, cause: Cause, out: Path, *, is_brief: bool) -> list[str]:
    if cause.shown:
        return common.evidence(cause)
    explanation = cause.explanation
    lines = [f"{(explanation or cause.example).check}: {common.symptom(cause)}"]
    if is_brief:
        lines = [*map(_cut, lines + [f"Also: {'; '.join(cause.also)}"] * bool(cause.also))]
    elif explanation:
        lines += explanation_lines(explanation)
    lines += common.blame(results, cause) if explanation or not is_brief else []
    if explanation and explanation.reproducer:
        lines.append(f"Reproducer: {out / common.reproducer_name(explanation)}")
    return lines


def _quiet(causes: list[Cause]) -> list[str]:
    """Give each kind of change that does not block one line."""

    def kind(cause: Cause) -> str:
        if cause.unused:
            return "Outside the features that you use"
        return (
            "Accepted" if cause.accepted else "Not confirmed" if cause.unconfirmed else cause.kind
        )

    lines = []
    for name in dict.fromkeys(map(kind, causes)):
        alike = [cause for cause in causes if kind(cause) == name]
        unused = Counter(cause.unused for cause in alike).most_common()
        titles = [f"{n} with {f}" for f, n in unused if f] or [
            *dict.fromkeys(c.title for c in alike)
        ]
        lines.append(_cut(f"{name.capitalize()} ({len(alike)}): {'; '.join(titles)}"))
    return lines


def _entries(results: Results) -> list[str]:
    is_wanted = results.command == "gate" and not (results.scope and results.scope.model)
    texts = [accept.entry_text(cause) for cause in results.causes if cause.blocking and is_wanted]
    return ["", *"\n".join(texts).splitlines()] if texts else []


def _counts(subjects: list[SubjectResult]) -> list[str]:
    lines = []
    for subject in subjects:
        counts = common.status_counts(subject)
        each = ", ".join(
            f"{counts[status]} {status}" for status in common.STATUSES if counts[status]
        )
        lines.append(_cut(f"Checks on {subject.label}: {each or 'none'}."))
    return lines


def _standing_faults(results: Results, room: int) -> list[str]:
    is_a_gate, changed = results.command == "gate", {cause.title for cause in results.causes}
    on_cpu = [subject for subject in results.subjects if subject.device != "simulated"]
    if not on_cpu or not (is_a_gate or len({s.name for s in results.subjects}) == 1):
        return []
    counts = common.issue_counts(on_cpu[-1])
    titles = [title for title, _ in counts.most_common() if title not in changed]
    shown = titles[: max(0, min(room - 2, 8 if is_a_gate else room))]
    lines = [
        _cut(f"  {t} [{results.issues[t].kind}; {common.counted(counts[t], 'check')}]")
        for t in shown
    ]
    lines += [f"  and {len(titles) - len(shown)} more, in the report"] * (shown != titles)
    return (
        ["Known faults that both have:" if is_a_gate else "Known faults:", *lines] if shown else []
    )


def _warnings(subjects: list[SubjectResult]) -> Iterator[str]:
    for subject in subjects:
        for name, ending in subject.errors[:1]:
            yield f"{subject.label}: error in {name}: {said(ending)}"
    unexplained = [
        (subject, check)
        for subject in subjects
        for check in subject.checks
        if check.unexplained and check.blame != "plugin"
    ]
    for subject, check in unexplained[-1:]:
        count = common.counted(len({check.id for _, check in unexplained}), "check")
        example = f"{check.id} on {subject.label}"
        yield f"The ledger does not explain failures in {count}, such as {example}."
    if stale := sorted({title for subject in subjects for title in subject.stale_issues}):
        yield f"Stale in the ledger, since no case showed it: {'; '.join(stale)}"
