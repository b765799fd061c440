"""`tconform reach`: which branches of a release the suites never take. It needs coverage.py."""

from argparse import Namespace

from tconform.commands.conformance import run_beside
from tconform.paths import PACKAGE


def run(options: Namespace) -> int:
    return run_beside(options, str(PACKAGE / "subject" / "branches.py"), options.profile)
