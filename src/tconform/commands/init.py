"""`tconform init`: write a starter plug-in."""

import json
import shlex
from argparse import Namespace

from tconform.errors import Unusable
from tconform.paths import FIXTURES
from tconform.render import terminal


def run(options: Namespace) -> int:
    if options.file.exists():
        raise Unusable(f"{options.file} exists already, and will not be replaced")
    options.file.write_bytes((FIXTURES / "plugins" / "starter.py").read_bytes())
    terminal.say(
        f"Wrote {options.file}. Put your patch into its load(), then run:\n\n"
        f"    tconform matrix 4.42..latest --plugin {shlex.quote(str(options.file))}\n\n"
        "To make that the default, add to pyproject.toml:\n\n"
        f"    [tool.tconform]\n    plugin = {json.dumps(str(options.file))}\n"
        '    releases = ["4.42..latest"]'
    )
    return 0
