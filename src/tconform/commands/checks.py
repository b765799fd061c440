"""`tconform checks`: list the checks, or write the page of invariants."""

from argparse import Namespace

from tconform.harness import catalog
from tconform.render import markdown, terminal


def run(options: Namespace) -> int:
    checks = catalog.select(options.k, options.family or [])
    if options.markdown:
        terminal.say(markdown.invariants([(check.id, check.promise) for check in checks]))
    else:
        terminal.say("\n".join(check.id for check in checks))
    return 0
