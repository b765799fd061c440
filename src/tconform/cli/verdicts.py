"""The commands that end with a verdict and its reports."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tconform.cli.options import session_for, specs_of
from tconform.render import folder, markdown, summary, terminal
from tconform.results import accept, schema
from tconform.results.blocking import blocks
from tconform.results.schema import Results
from tconform.support.errors import Unusable
from tconform.workflows import saved_runs
from tconform.workflows.bisect import bisect as run_bisect
from tconform.workflows.gate import gate as run_gate
from tconform.workflows.matrix import matrix as run_matrix
from tconform.workflows.script_matrix import script_matrix


def matrix(arguments: Namespace) -> int:
    if arguments.script and arguments.shard:
        raise Unusable("--script cannot be shared out; leave out --shard")
    with session_for(arguments) as session:
        texts, every_patch = specs_of(arguments), arguments.every_patch
        if arguments.script:
            results = script_matrix(session, texts, arguments.script, every_patch=every_patch)
        else:
            results = run_matrix(session, texts, every_patch=every_patch, shard=arguments.shard)
    _publish(results, arguments.out)
    return _unless_it_proves_nothing(results, 0)


def gate(arguments: Namespace) -> int:
    try:
        accepted = accept.load(arguments.accept) if arguments.accept else []
        with session_for(arguments) as session:
            results, stale = run_gate(
                session,
                arguments.candidate,
                arguments.baseline,
                accepted,
                fail_fast=arguments.fail_fast,
            )
    except Unusable as problem:
        results = Results(
            command="gate", seed=arguments.seed, profile=arguments.profile, subjects=[]
        )
        results.problem, results.verdict = str(problem), f"Proves nothing: {problem}"
        with suppress(Unusable, OSError):  # which may be the very problem
            folder.write(results, arguments.out)
        raise
    _publish(results, arguments.out)
    for entry in stale:
        terminal.say(f"Stale in {arguments.accept}, since it accepts nothing here: {entry.reason}")
    return _unless_it_proves_nothing(results, int(blocks(results)))


def bisect(arguments: Namespace) -> int:
    with session_for(arguments) as session:
        results = run_bisect(
            session, arguments.good, arguments.bad, arguments.script, arguments.repo
        )
    folder.write(results, arguments.out)
    terminal.say(markdown.bisection_report(results))
    terminal.say(f"This report, and more: {arguments.out}")
    return _unless_it_proves_nothing(results, 0)


def report(arguments: Namespace) -> int:
    _check_out(arguments.out, arguments.results if len(arguments.results) > 1 else [])
    _publish(results := saved_runs.report(arguments.results), arguments.out)
    return _unless_it_proves_nothing(results, 0)


def diff(arguments: Namespace) -> int:
    _check_out(arguments.out, [arguments.before, arguments.after])
    _publish(results := saved_runs.diff(arguments.before, arguments.after), arguments.out)
    return _unless_it_proves_nothing(results, 0)


def show(arguments: Namespace) -> int:
    results, number = schema.load(arguments.results), arguments.number
    if number > len(results.causes):
        raise Unusable(
            f"{arguments.results} has {len(results.causes)} findings, and no number {number}"
        )
    out = arguments.results if arguments.results.is_dir() else arguments.results.parent
    terminal.say("\n".join(summary.finding(results, number, out)))
    return 0


def _check_out(out: Path, inputs: list[Path]) -> None:
    folder.check_writable(out)
    if any(path.resolve() in {out.resolve(), out.resolve() / "results.json"} for path in inputs):
        raise Unusable(f"the report would replace the saved run in {out}; give another --out")


def _publish(results: Results, out: Path) -> None:
    folder.write(results, out)
    for line, style in summary.screen(results, out):
        terminal.say(line, style)


def _unless_it_proves_nothing(results: Results, code: int) -> int:
    if results.problem:
        raise Unusable(results.problem)
    return code
