"""The terminal: progress while a run goes on, then a summary that leads with what changed."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from tconform.render import common, markdown
from tconform.results.schema import Cause, Explanation, Results, SubjectResult

COLOURS = {
    "regressed": "red",
    "removed": "red",
    "differs": "red",
    "changed": "yellow",
    "fixed": "green",
}
MOST_LISTED = 8
LOG_EVERY = 15  # seconds between lines of progress where there is no terminal to draw in


def say(text: str = "", style: str | None = None) -> None:
    _console().print(common.printable(text), style=style)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    console = _console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    display = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task, logged = display.add_task("preparing", total=None), monotonic()

    def update(doing: str, done: int, total: int) -> None:
        nonlocal logged
        display.update(task, description=common.printable(doing), completed=done, total=total)
        if not console.is_terminal and monotonic() - logged > LOG_EVERY:
            logged = monotonic()
            print(f"{common.printable(doing)}: {done}/{total}", file=sys.stderr)

    with display:
        yield update


def show(results: Results, out: Path) -> None:
    has_a_model = bool(results.scope and results.scope.model)
    for step in dict.fromkeys(cause.step for cause in results.causes):
        say(step, "bold")
        causes = [cause for cause in results.causes if cause.step == step]
        _show_with_a_model(causes) if has_a_model else _show_causes(causes, out)
        _show_unused([cause for cause in causes if cause.unused])
        say()
    if results.subjects and not has_a_model:
        _show_table(results.subjects)
        if len(results.subjects) == 1 or results.command == "gate":
            _show_standing_faults(results)
    for subject in results.subjects:
        _show_warnings(subject)
    say(f"\nReport: {out / 'index.html'}")
    say(results.verdict, "bold")
    if results.answer:
        say(f"\n{markdown.answer(results.answer)}")


def show_explanation(explanation: Explanation, indent: str = "") -> None:
    for line in explanation.words.splitlines():
        say(indent + line)
    say(f"{indent}Leaves the reference in: {explanation.departure}")
    for rank, suspect in enumerate(explanation.suspects[:3], start=1):
        function = suspect.function
        say(f"{indent}Suspect {rank}: {function.name} ({function.file}): {suspect.evidence}")


def _show_causes(causes: list[Cause], out: Path) -> None:
    for cause in causes:
        if cause.blocking or cause.accepted or cause.unconfirmed:
            _show_line(cause)
            example = cause.explanation or cause.example
            failure = (
                common.said(cause.explanation.failure)
                if cause.explanation
                else common.symptom(cause)
            )
            say(f"      {example.check}: {failure}")
            if cause.explanation:
                show_explanation(cause.explanation, " " * 6)
                if cause.explanation.reproducer:
                    say(f"      Reproducer: {out / common.reproducer_name(cause.explanation)}")
    quiet = [c for c in causes if not (c.blocking or c.accepted or c.unconfirmed or c.unused)]
    for kind, group in groupby(quiet, lambda cause: cause.kind):
        alike = list(group)
        for cause in alike[:MOST_LISTED]:
            _show_line(cause)
        if alike[MOST_LISTED:]:
            say(f"  and {len(alike) - MOST_LISTED} more {kind}, in the report")


def _show_with_a_model(causes: list[Cause]) -> None:
    """Show what changes for the user's own checkpoint in full, and the tiny models' in brief."""
    for cause in (cause for cause in causes if cause.shown and not cause.unused):
        say(f"  {cause.title}" + " (not blocking)" * (not cause.blocking), COLOURS.get(cause.kind))
        for line in common.evidence(cause):
            say(f"      {line}")
    tiny = [c for c in causes if not c.shown and (c.blocking or c.kind == "fixed")]
    if tiny:
        say("  In tiny models of its config; `--uses` says which of these can touch you:")
    for cause in tiny[:MOST_LISTED]:
        say(f"    {cause.kind}: {cause.title}", COLOURS.get(cause.kind))
    if tiny[MOST_LISTED:]:
        say(f"    and {len(tiny) - MOST_LISTED} more, in the report")


def _show_unused(causes: list[Cause]) -> None:
    if counts := Counter(cause.unused for cause in causes):
        each = ", ".join(f"{count} with {feature}" for feature, count in counts.most_common())
        say(f"  Outside the features that you use, and in the report: {each}.")


def _show_line(cause: Cause) -> None:
    extent = f"{common.counted(len(cause.checks), 'check')}; {common.families(cause)}"
    say(f"  {common.heading(cause)}: {cause.title} [{extent}]", COLOURS.get(cause.kind))


def _show_table(subjects: list[SubjectResult]) -> None:
    table = Table("checks", box=None)
    for status in common.STATUSES:
        table.add_column(status, justify="right")
    for subject in subjects:
        counts = common.status_counts(subject)
        table.add_row(common.printable(subject.label), *(str(counts[s]) for s in common.STATUSES))
    _console().print(table)


def _show_standing_faults(results: Results) -> None:
    changed = {cause.title for cause in results.causes}
    issues = common.issue_counts(results.subjects[-1])
    if standing := [title for title in issues if title not in changed]:
        say("\nKnown faults that both have:" if results.command == "gate" else "\nKnown faults:")
    for title in standing[: 3 * MOST_LISTED]:
        say(f"  {title} [{results.issues[title].kind}; {common.counted(issues[title], 'check')}]")
    if rest := standing[3 * MOST_LISTED :]:
        say(f"  and {len(rest)} more, in the report")


def _show_warnings(subject: SubjectResult) -> None:
    for check, ending in list(dict(subject.errors).items())[:MOST_LISTED]:
        say(f"{subject.label}: error in {check}: {common.said(ending)}")
    if unexplained := [
        check for check in subject.checks if check.unexplained and check.blame != "plugin"
    ]:
        first = unexplained[0]
        say(
            f"{subject.label}: {common.counted(len(unexplained), 'check')} with failures that the "
            f"ledger does not explain, such as {first.id}: {common.said(first.unexplained[0][1])}"
        )
    for title in subject.stale_issues:
        say(f"{subject.label}: stale in the ledger, since no case showed it: {title}", "yellow")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence. rich would exit with 1, which reads as a verdict."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _console(*, stderr: bool = False) -> Console:
    return _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)
