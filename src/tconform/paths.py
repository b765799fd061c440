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


def cache_folder(name: str) -> Path:
    """Return one part of the user's cache, made if need be."""
    root = os.environ.get("TCONFORM_CACHE") or platformdirs.user_cache_path("tconform")
    folder = Path(root).expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
