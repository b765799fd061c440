"""Show which branches of a release the suites never take. It needs coverage.py."""

from argparse import Namespace
from pathlib import Path

from tconform.cli.options import index_of
from tconform.workflows.conformance import run_beside


def run(options: Namespace) -> int:
    script = str(Path(__file__).with_name("branches.py"))
    return run_beside(options.spec, index_of(options), script, options.profile)
