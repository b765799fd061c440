"""`tconform wheelhouse`: gather the wheels for a machine that has no index."""

from argparse import Namespace

from tconform.errors import Unusable
from tconform.harness import specs, wheelhouse
from tconform.harness.index import Index
from tconform.render import terminal


def run(options: Namespace) -> int:
    index = Index()
    parsed = specs.parse(
        options.specs or specs.DEFAULT_MATRIX, index, every_patch=options.every_patch
    )
    releases = [spec.version for spec in parsed if isinstance(spec, specs.Release)]
    if len(releases) < len(parsed):
        raise Unusable("a wheelhouse is filled for releases only")
    wheelhouse.fill(options.folder, releases, options.python, options.platform or [], index)
    terminal.say(f"{options.folder} now holds {len(list(options.folder.glob('*.whl')))} wheels.")
    return 0
