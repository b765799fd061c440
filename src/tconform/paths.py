"""Where tconform's own files and its cache live."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parent
# The wheel carries the suites and fixtures inside the package; a checkout has them beside src/.
ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1]
SUITES = ROOT / "suites"
FIXTURES = ROOT / "fixtures"
STAND_INS = PACKAGE / "subject/plugged/stand_ins"


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib's raises for an unknown user


def cache_folder(name: str) -> Path:
    """Return one part of the user's cache, made if need be."""
    moved = os.environ.get("TCONFORM_CACHE")
    # A folder of our own within theirs, so that pruning never meets a file of the user's.
    root = (
        Path(moved, "tconform").expanduser() if moved else platformdirs.user_cache_path("tconform")
    )
    folder = root.absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
