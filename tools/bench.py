"""Time each command against the time that importing transformers takes."""

import tempfile
from argparse import Namespace
from pathlib import Path

from tconform.builds.index import Index
from tconform.render.terminal import say
from tconform.running.host import require_torch
from tconform.support.errors import Unusable
from tools.bench_rows import GB, PARTS, Bench, Row


def run(options: Namespace) -> int:
    require_torch()
    if unknown := set(options.names) - PARTS.keys():
        raise Unusable(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if "commit" in options.names and not options.repo:
        raise Unusable("the part `commit` needs --repo, a clone of transformers")
    missed = False
    with tempfile.TemporaryDirectory(prefix="tconform-") as folder:
        bench = Bench(
            Path(folder), Index(), options.repo and options.repo.absolute(), options.faults
        )
        say(f"F = {bench.f:.2f} s\n")
        say("| work | measured | target | time | largest worker |\n|---|---|---|---|---|")
        for name in options.names or PARTS:
            for row in PARTS[name](bench):
                say(_line(row))
                missed |= row.missed
    return int(missed)


def _line(row: Row) -> str:
    timing = row.timing
    cells = [
        row.work,
        f"{row.figure:.2f} {row.unit}",
        f"{row.target} {row.unit}{', missed' * row.missed}" if row.target else "",
        f"{timing.seconds:.1f} s" if timing else "",
        f"{timing.peak_memory / GB:.2f} GB" if timing and timing.peak_memory else "",
    ]
    return f"| {' | '.join(cells)} |"
