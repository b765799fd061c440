"""The commands for looking closely at a build: repro, trace and conformance."""

import sys
from argparse import Namespace

from rich.console import Console
from rich.table import Table

from tconform.cli.options import index_of, session_for, specs_of
from tconform.render import common, folder, reproducers, summary, terminal
from tconform.results.wording import said
from tconform.running.protocol import Received
from tconform.support.errors import Unusable
from tconform.support.files import write_whole
from tconform.workflows.conformance import conformance as run_conformance
from tconform.workflows.repro import reproduce, reproduce_every_issue
from tconform.workflows.trace import trace as run_trace


def repro(arguments: Namespace) -> int:
    if arguments.every_issue:
        return _repro_every_issue(arguments)
    if arguments.output:
        folder.check_ours(arguments.output)
    with session_for(arguments) as session:
        explanation = reproduce(session, arguments.spec, arguments.good, arguments.issue)
    if arguments.output:
        arguments.output.write_text(explanation.reproducer, encoding="utf-8")
        culprit = explanation.culprit
        named = [f"Culprit: {culprit.function.name} in {culprit.function.file}."] if culprit else []
        terminal.say("\n".join([*summary.explanation_lines(explanation), *named]))
        terminal.say(f"Written to {arguments.output}")
    else:
        terminal.say(explanation.reproducer)
    return 0


def _repro_every_issue(arguments: Namespace) -> int:
    if arguments.good or arguments.issue or arguments.output:
        raise Unusable("--every-issue goes with none of --good, --issue and --output")
    folder.check_ours(page := arguments.every_issue / "README.md")
    with session_for(arguments) as session:
        results, explanations = reproduce_every_issue(session, arguments.spec)
    files = {
        page.with_name(reproducers.name_for(title)): explanation.reproducer
        for title, explanation in explanations.items()
    } | {page: reproducers.page(results, explanations)}
    for file in files:
        folder.check_ours(file)
    page.parent.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        write_whole(file, text.encode())
    terminal.say(f"{len(explanations)} scripts, listed in {page}")
    return 0


def conformance(arguments: Namespace) -> int:
    return run_conformance(arguments.spec, index_of(arguments), arguments.pytest_args)


def trace(arguments: Namespace) -> int:
    with session_for(arguments) as session:
        traces, files = run_trace(
            session,
            specs_of(arguments),
            arguments.attention,
            arguments.save,
            every_patch=arguments.every_patch,
        )
    _show_traces(traces)
    for file in files:
        terminal.say(f"Saved {file}")
    return 0


def _show_traces(traces: dict[str, Received]) -> None:
    names = dict.fromkeys(name for trace in traces.values() for name in trace.arguments)
    table = Table("* differs", *map(common.printable, traces), box=None)
    for name in sorted(names, key=lambda name: name.startswith("decode")):
        cells = [trace.arguments.get(name, "-") for trace in traces.values()]
        differs = len(set(cells)) > 1
        row = map(common.printable, ["* " * differs + name, *cells])
        table.add_row(*row, style="bold" if differs else None)
    width = None if sys.stdout.isatty() else 10**4
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
    for name, trace in traces.items():
        if trace.ending.status != "pass":
            terminal.say(f"{name}: {trace.ending.status}: {said(trace.ending)}")
