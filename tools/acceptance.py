"""Pack all that a machine with a GPU and no index needs to check its card."""

import shutil
import tarfile
import tempfile
import zipfile
from argparse import Namespace
from pathlib import Path

from packaging.version import Version

from tconform.builds.index import Index
from tconform.builds.wheelhouse import fill
from tconform.render.terminal import say
from tconform.support.errors import Unusable

SCRIPT = Path(__file__).with_suffix(".sh")
SINK_RELEASES = [Version("4.42.4"), Version("4.43.0")]
SIZE_LIMIT = 64 * 2**20


def run(options: Namespace) -> int:
    if options.file.exists():
        raise Unusable(f"{options.file} exists already, and will not be replaced")
    index = Index()
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        fill(wheels, [*SINK_RELEASES, index.releases[-1]], options.python, [], index)
        shutil.copy(SCRIPT, Path(scratch, "run.sh"))
        for wheel in wheels.iterdir():
            _store_uncompressed(wheel)
        with tarfile.open(options.file, "w:xz", preset=9) as archive:
            archive.add(scratch, "acceptance")
    size = options.file.stat().st_size
    say(f"{options.file} has {size / 2**20:.1f} MiB. On the other machine, run:\n")
    say(f"    tar xf {options.file.name} && sh acceptance/run.sh")
    return int(size > SIZE_LIMIT)


def _store_uncompressed(wheel: Path) -> None:
    """Compressed together, two releases of one package take little more room than one."""
    with zipfile.ZipFile(wheel) as packed:
        entries = [(entry, packed.read(entry)) for entry in packed.infolist()]
    with zipfile.ZipFile(wheel, "w") as stored:
        for entry, content in entries:
            stored.writestr(entry, content, zipfile.ZIP_STORED)
