"""The command line. It imports a command only to run it, so that --help is instant."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import traceback
import warnings
from collections.abc import Sequence

from tconform.arguments import gate_out, parser
from tconform.errors import Unusable, presentable


def main(arguments: Sequence[str] | None = None) -> int:
    # Results, syntax trees and torch are many objects and little garbage, also at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # torch says this on import. Only the workers need numpy, and each has its release's own.
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a verdict must outlive a letter that won't print
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parsed(sys.argv[1:] if arguments is None else arguments)
        code: int = importlib.import_module(f"tconform.commands.{options.command}").run(options)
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
    return code


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    try:
        return parser().parse_args(arguments)
    except Unusable:
        if out := gate_out(arguments):  # a mistyped gate must not leave the last one's pass
            from tconform.render import folder

            folder.withdraw(out)
        raise
