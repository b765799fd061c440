"""`tconform report`: merge saved runs, and render them."""

from argparse import Namespace

from tconform import results
from tconform.commands.matrix import conclude
from tconform.commands.session import publish
from tconform.harness.merge import merged
from tconform.render import folder


def run(options: Namespace) -> int:
    folder.check_writable(options.out)
    runs = [results.load(path) for path in options.results]
    if len(runs) == 1 and not runs[0].shards:
        publish(runs[0], options)
        return 0
    return conclude(merged(runs), options)
