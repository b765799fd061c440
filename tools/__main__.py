"""`python -m tools COMMAND`, which the nox sessions of the same names run."""

import importlib
import sys
from pathlib import Path

from tconform.cli import exit_code_of
from tconform.cli.arguments import (
    Parser,
    add_out,
    add_running,
    add_wheelhouse,
    existing_folder,
    list_of,
    positive,
)
from tconform.support.profiles import PROFILES


def parser() -> Parser:
    top = Parser(prog="python -m tools")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    history = commands.add_parser("history", help="run every release, for `advise` to answer from")
    history.add_argument("releases", nargs="*", metavar="SPEC", help="default: every release")
    add_out(history, "reports")
    history.add_argument("-k", metavar="EXPR", help="only these witnesses, such as issues/sink")
    history.add_argument("--family", type=list_of(str), metavar="NAME,NAME", help="default: all")
    history.add_argument("--why", action="store_true", help="print what each witness raised")
    history.add_argument("--jobs", type=positive, metavar="N", help="default: one for each core")
    add_wheelhouse(history)

    live = commands.add_parser("live_faults", help="write a script for each fault that is alive")
    add_out(live, "docs/live-faults")
    add_wheelhouse(live)

    bench = commands.add_parser("bench", help="time the commands, and compare with the targets")
    bench.add_argument("names", nargs="*", metavar="PART", help="default: all")
    bench.add_argument(
        "--repo", type=existing_folder, metavar="PATH", help="a clone of transformers"
    )
    bench.add_argument("--faults", type=positive, metavar="N", help="time only N of the faults")

    faults = commands.add_parser("faults", help="gate planted faults and harmless refactors")
    faults.add_argument("names", nargs="*", metavar="NAME", help="edits or groups; default: all")
    faults.add_argument("--seeds", type=list_of(int), default=[0, 1, 2], metavar="N,N")
    faults.add_argument("--explain", action="store_true", help="also test suspects and reproducers")
    add_running(faults, "full")

    witnesses = commands.add_parser("witnesses", help="show that the planted faults are faults")
    witnesses.add_argument("names", nargs="*", metavar="NAME", help="edits or groups; default: all")

    episodes = commands.add_parser("episodes", help="look for real faults of past releases")
    episodes.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    add_running(episodes, "full")

    acceptance = commands.add_parser("acceptance", help="pack a run for a GPU that has no index")
    acceptance.add_argument("file", type=Path, metavar="FILE", help="such as acceptance.tar.xz")
    acceptance.add_argument("--python", default="3.12", metavar="X.Y", help="that machine's Python")

    reach = commands.add_parser("reach", help="show which branches the suites never take")
    reach.add_argument("spec", nargs="?", default="latest", metavar="SPEC")
    reach.add_argument("--profile", choices=list(PROFILES), default="quick")
    add_wheelhouse(reach)
    return top


def run() -> int:
    arguments = parser().parse_args()
    code: int = importlib.import_module(f"tools.{arguments.command}").run(arguments)
    return code


sys.exit(exit_code_of(run))
