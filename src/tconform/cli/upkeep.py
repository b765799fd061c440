"""The commands that run no check: checks, init, wheelhouse and cache."""

import json
import shlex
import shutil
from argparse import Namespace

from rich.filesize import decimal

from tconform.builds import specs
from tconform.builds.index import Index
from tconform.builds.wheelhouse import fill
from tconform.cli.options import suites_of
from tconform.models.families import OTHER, USUAL, expanded
from tconform.render import markdown, terminal
from tconform.results import uses
from tconform.running.catalog import Catalog
from tconform.support import cache_limit
from tconform.support.cache import cache_folder
from tconform.support.cache_limit import DOWNLOADED, REMADE_OFFLINE
from tconform.support.errors import Unusable
from tconform.support.paths import FIXTURES


def checks(arguments: Namespace) -> int:
    if arguments.uses:
        for name, feature in uses.features().items():
            terminal.say(f"{name:21}{feature.about}{', which always counts' * feature.implied}")
        return 0
    # Which other architectures there are depends on the builds, so one name stands for them all.
    named = arguments.family or []
    families = expanded(named or USUAL, [OTHER])
    listed = Catalog(suites=suites_of(arguments)).select(
        arguments.k, families, all_own=not named, with_tokenizers=not named or "all" in named
    )
    if arguments.markdown:
        terminal.say(markdown.invariants([(check.id, check.promise) for check in listed]))
    else:
        terminal.say("\n".join(check.id for check in listed))
    return 0


def init(arguments: Namespace) -> int:
    if (file := arguments.file).exists():
        raise Unusable(f"{file} exists already, and will not be replaced")
    file.write_bytes((FIXTURES / "plugins" / "starter.py").read_bytes())
    terminal.say(
        f"Wrote {file}. Put your patch into its load(), then run:\n\n"
        f"    tconform matrix 4.42..latest --plugin {shlex.quote(str(file))}\n\n"
        "To make that the default, add to pyproject.toml:\n\n"
        f"    [tool.tconform]\n    plugin = {json.dumps(str(file))}\n"
        '    releases = ["4.42..latest"]'
    )
    return 0


def wheelhouse(arguments: Namespace) -> int:
    index, folder = Index(), arguments.folder
    texts = arguments.specs or specs.DEFAULT_MATRIX
    parsed = specs.parse(texts, index, every_patch=arguments.every_patch)
    releases = [spec.version for spec in parsed if isinstance(spec, specs.Release)]
    if len(releases) < len(parsed):
        raise Unusable("a wheelhouse is filled for releases only")
    fill(folder, releases, arguments.python, arguments.platform or [], index)
    terminal.say(f"{folder} now holds {len(list(folder.glob('*.whl')))} wheels.")
    return 0


def cache(arguments: Namespace) -> int:
    parts = REMADE_OFFLINE | DOWNLOADED
    if arguments.action == "prune":
        with cache_limit.alone() as is_alone:
            if not is_alone:
                raise Unusable("another run is using the cache; prune it when that has ended")
            for name in parts if arguments.all else REMADE_OFFLINE:
                shutil.rmtree(cache_folder(name))
    terminal.say(f"{cache_folder('index').parent}, kept under {cache_limit.limit() / 2**30:g} GiB")
    counted: set[int] = set()
    for name, holds in parts.items():
        size = cache_limit.size_of(cache_folder(name), counted)
        terminal.say(f"  {name:<14}{decimal(size):>10}  {holds}")
    return 0
