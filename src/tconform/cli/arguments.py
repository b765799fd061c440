"""The commands, and the arguments that each takes."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from tconform.support.errors import Unusable
from tconform.support.paths import user_path
from tconform.support.profiles import DEVICES, PROFILES

EXAMPLES = """examples:
  tconform advise 4.44 4.57                 what does this upgrade fix and break?
  tconform matrix 4.42 4.43                 what changed between two releases?
  tconform matrix 4.42..4.46 -k sink        one topic over a range of minors
  tconform gate ../transformers             does my checkout break anything?
  tconform gate 5.0 --baseline 4.57 --model path/to/checkpoint
                                            does my model say the same after this upgrade?
  tconform bisect --good 4.42 --bad 4.44 -k "sink and qwen2" --repo ../transformers
  tconform repro latest -k "assisted and llama" -o bug.py

SPEC is 4.43 (its newest patch), 4.43.0, latest, installed, 4.42..4.46, a wheel, git+URL@REF or a
folder. Exit codes: 0 fine, 1 the gate blocks, 2 the run proved nothing."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Unusable(f"{message} (see `{self.prog} --help`)")


def parser() -> Parser:
    top = Parser(
        prog="tconform",
        description="Check transformers against independent references, and compare its versions.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    matrix = command("matrix", "check builds, and compare each with the one before it")
    _add_specs(matrix)
    matrix.add_argument(
        "--shard", type=_shard, metavar="I/N", help="run one of N shares of the checks"
    )
    _add_script(matrix)
    _add_reporting(matrix, "quick")

    gate = command("gate", "exit 1 if a candidate breaks what its baseline gets right")
    gate.add_argument("candidate", metavar="CANDIDATE")
    gate.add_argument(
        "--baseline", type=_not_empty, metavar="SPEC", help="default: the release that it follows"
    )
    gate.add_argument("--fail-fast", action="store_true", help="stop at the first blocking change")
    gate.add_argument("--accept", type=_file, metavar="FILE", help="intended changes")
    _add_reporting(gate, "full")

    bisect = command("bisect", "find the release, commit and function that made a change")
    bisect.add_argument("--good", required=True, metavar="SPEC")
    bisect.add_argument("--bad", required=True, metavar="SPEC")
    _add_script(bisect)
    bisect.add_argument(
        "--repo", type=existing_folder, metavar="PATH", help="a clone, to go on to the commit"
    )
    _add_reporting(bisect, "full")

    repro = command("repro", "write a standalone script for a failing check")
    repro.add_argument("spec", metavar="SPEC")
    repro.add_argument("--good", metavar="SPEC", help="a build on which the script must pass")
    repro.add_argument("--issue", default="", metavar="TEXT", help="part of a known issue's title")
    repro.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print it")
    repro.add_argument(
        "--every-issue", type=Path, metavar="DIR", help="a script for each known issue that shows"
    )
    add_running(repro, "full")

    advise = command("advise", "say which faults a release has, or what an upgrade changes")
    advise.add_argument("release", metavar="RELEASE", help="a release, `latest` or `installed`")
    advise.add_argument("upgrade", nargs="?", metavar="UPGRADE", help="the release to move to")
    _add_family(advise)
    _add_config(advise)
    advise.add_argument(
        "--uses", action="append", metavar="LIST", help="leave out faults of other features"
    )

    trace = command("trace", "show what attention receives, side by side across builds")
    _add_specs(trace)
    trace.add_argument("--attention", choices=["eager", "sdpa"], default="eager")
    trace.add_argument(
        "--save", type=Path, metavar="DIR", help="each layer's queries, keys and values"
    )
    add_running(trace, "quick")

    init = command("init", "write a starter plug-in")
    init.add_argument(
        "file", nargs="?", type=Path, default=Path("tconform_plugin.py"), metavar="FILE"
    )

    report = command("report", "merge saved runs, and render them")
    report.add_argument(
        "results", nargs="+", type=Path, metavar="RESULTS", help="results.json, or its folder"
    )
    add_out(report)

    show = command("show", "print one finding of a saved run in full")
    show.add_argument("number", type=positive, metavar="NUMBER", help="as the run printed it")
    show.add_argument(
        "results", nargs="?", type=Path, default=Path("reports/latest"), metavar="RESULTS"
    )

    diff = command("diff", "compare two saved runs")
    diff.add_argument("before", type=Path, metavar="A")
    diff.add_argument("after", type=Path, metavar="B")
    add_out(diff, "reports/diff")

    cache = command("cache", "show the cache, or prune it")
    cache.add_argument("action", nargs="?", choices=["show", "prune"], default="show")
    cache.add_argument("--all", action="store_true", help="prune downloads too")

    checks = command("checks", "list the checks")
    checks.add_argument("--markdown", action="store_true", help="as a page, with their promises")
    checks.add_argument("--uses", action="store_true", help="list the features for --uses instead")
    _add_selection(checks)

    conformance = command("conformance", "run the suites under plain pytest, beside one build")
    add_wheelhouse(conformance)
    conformance.add_argument("spec", metavar="SPEC")
    conformance.add_argument("pytest_args", nargs=argparse.REMAINDER, metavar="PYTEST_ARGS")

    wheelhouse = command("wheelhouse", "gather the wheels for a machine that has no index")
    wheelhouse.add_argument("folder", type=Path, metavar="DIR")
    _add_specs(wheelhouse)
    wheelhouse.add_argument("--python", metavar="X.Y", help="that machine's Python")
    wheelhouse.add_argument(
        "--platform", action="append", metavar="TAG", help="as for pip download"
    )

    return top


def gate_out(arguments: Sequence[str]) -> Path | None:
    """Find a gate's --out among arguments that may be wrong in other ways."""
    lenient = Parser(add_help=False, allow_abbrev=False)
    add_out(lenient)
    return lenient.parse_known_args(arguments)[0].out if "gate" in arguments[:1] else None


def _add_specs(command: Parser) -> None:
    command.add_argument(
        "specs", nargs="*", metavar="SPEC", help="default: 4.42 4.43 4.57 5.0 latest"
    )
    command.add_argument("--every-patch", action="store_true", help="not just each minor's last")


def _add_script(command: Parser) -> None:
    summary = "run this in place of the checks: a script that exits 0, 1 or 125, or pytest's tests"
    command.add_argument("--script", type=_file_or_folder, metavar="FILE", help=summary)


def add_out(command: Parser, default: str = "reports/latest") -> None:
    command.add_argument(
        "--out", type=Path, default=Path(default), metavar="DIR", help=f"default: {default}"
    )


def _add_reporting(command: Parser, profile: str) -> None:
    add_out(command)
    command.add_argument(
        "--no-explain", action="store_true", help="no shrinking, reproducers or suspects"
    )
    add_running(command, profile)
    add = command.add_argument
    add("--model", type=_not_empty, metavar="PATH", help="your own checkpoint, or its Hub id")
    add("--prompts", type=_file, metavar="FILE", help="for --model: lines of text, or JSON Lines")
    add("--trust-remote-code", action="store_true", help="run the code that --model comes with")
    add("--memory", type=_gibibytes, metavar="GIB", help="for --model; default: what is free")
    add("--uses", action="append", metavar="LIST", help="only these features can block")


def add_running(command: Parser, profile: str) -> None:
    _add_selection(command)
    add = command.add_argument
    add(
        "--profile",
        choices=list(PROFILES),
        default=profile,
        help=f"how many cases; default: {profile}",
    )
    add("--seed", type=int, default=0, metavar="N", help="which cases")
    add("--jobs", type=positive, metavar="N", help="workers; default: one for each core")
    add(
        "--device",
        type=list_of(_one_of(*DEVICES)),
        help="cpu,cuda,simulated; default: those at hand",
    )
    add(
        "--dtype",
        type=list_of(_one_of("float32", "bfloat16", "float16")),
        help="float32,bfloat16,float16",
    )
    add("--plugin", type=Path, metavar="FILE", help="load every model through this")
    add("--with", dest="extras", action="append", metavar="REQUIREMENT", help="or a file of them")
    _add_config(command)
    add("--fresh", action="store_true", help="reuse no results")
    add(
        "--time-limit",
        type=positive,
        default=20,
        metavar="SECONDS",
        help="for one case; six times that to import",
    )
    add_wheelhouse(command)


def _add_selection(command: Parser) -> None:
    command.add_argument("-k", metavar="EXPR", help="select checks by id, as pytest does")
    _add_family(command)
    command.add_argument(
        "--suite", type=user_path, action="append", metavar="PATH", help="your own invariants too"
    )


def _add_family(command: Parser) -> None:
    command.add_argument("--family", type=list_of(str.lower), action="extend", metavar="NAME")


def _add_config(command: Parser) -> None:
    command.add_argument(
        "--config",
        type=_not_empty,
        metavar="PATH",
        help="your own model: a config.json, its folder or a Hub id",
    )


def add_wheelhouse(command: Parser) -> None:
    command.add_argument(
        "--wheelhouse", type=existing_folder, metavar="DIR", help="install from here only"
    )


def list_of(convert: Callable[[str], object]) -> Callable[[str], list[object]]:
    def values(text: str) -> list[object]:
        return [convert(part.strip()) for part in text.split(",")]

    return values


def _one_of(*choices: str) -> Callable[[str], str]:
    short = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

    def choice(text: str) -> str:
        if (name := short.get(text.lower(), text.lower())) not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return name

    return choice


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 86400")
    return int(text)


def _gibibytes(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d{1,9}", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of GiB above 0")
    return float(text)


def _not_empty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(parts[1]), int(parts[2])


def _file(text: str) -> Path:
    if not (path := user_path(text)).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return path


def _file_or_folder(text: str) -> Path:
    return path if (path := user_path(text)).is_dir() else _file(text)


def existing_folder(text: str) -> Path:
    if not (path := user_path(text)).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return path
