"""Where tconform's own files live."""

import os
from collections.abc import Iterable
from pathlib import Path

from tconform.support.errors import Unusable

PACKAGE = Path(__file__).parents[1]
# The wheel carries the suites and fixtures inside the package; a checkout has them beside src/.
ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1]
SUITES = ROOT / "suites"
FIXTURES = ROOT / "fixtures"
STAND_INS = PACKAGE / "worker/plugged/stand_ins"


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib's raises for an unknown user


def suite_files(places: Iterable[Path]) -> list[Path]:
    """List the suites at these places: each is a file, or a folder of files named test_*.py."""
    files: list[Path] = []
    for place in places:
        found = sorted(place.rglob("test_*.py")) if place.is_dir() else [place]
        if not (found and found[0].is_file()):
            raise Unusable(f"{place} is neither a suite's file nor a folder with a test_*.py")
        files += [file.resolve() for file in found]
    return list(dict.fromkeys(files))
