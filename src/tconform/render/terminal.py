"""The terminal: plain text that it will not obey, and progress while a run goes on."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from tconform.render import common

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


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence. rich would exit with 1, which reads as a verdict."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _console(*, stderr: bool = False) -> Console:
    return _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)
