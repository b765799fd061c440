"""The command line: it parses and prints. A command is imported only to be run, so that --help
is instant."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence

from tconform.cli.arguments import gate_out, parser
from tconform.support.errors import Unusable, presentable

# Each command is the function of its name in one of these modules.
MODULES = {
    **dict.fromkeys(["matrix", "gate", "bisect", "report", "diff", "show"], "verdicts"),
    **dict.fromkeys(["repro", "trace", "conformance"], "looking"),
    **dict.fromkeys(["checks", "init", "wheelhouse", "cache"], "upkeep"),
    "advise": "advise",
}


def main(arguments: Sequence[str] | None = None) -> int:
    def run() -> int:
        options = _parsed(sys.argv[1:] if arguments is None else arguments)
        module = importlib.import_module(f"tconform.cli.{MODULES[options.command]}")
        code: int = getattr(module, options.command)(options)
        return code

    return exit_code_of(run)


def exit_code_of(command: Callable[[], int]) -> int:
    """Run a command so that no failure of its own can pass for a verdict."""
    # Results, syntax trees and torch are many objects and little garbage, also at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # torch says this on import. Only the workers need numpy, and each has its release's own.
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a verdict must outlive a letter that won't print
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except (Unusable, OSError) as problem:
        line = "".join(c if c.isprintable() else " " for c in presentable(str(problem)))
        print(f"tconform: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tconform: interrupted; the next run goes on from here", file=sys.stderr)
        return 130
    except Exception:  # noqa: BLE001 - Python's own exit code, 1, would read as a verdict
        print(presentable(traceback.format_exc()), end="", file=sys.stderr)
        return 2


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    # However a gate ends, even on a mistyped option, no earlier pass may stand for it.
    if not {"-h", "--help"} & set(arguments) and (out := gate_out(arguments)):
        from tconform.render import folder

        folder.withdraw(out)
    return parser().parse_args(arguments)
