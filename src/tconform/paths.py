"""Where tconform's own files live."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
# The wheel carries the suites and fixtures inside the package; a checkout has them beside src/.
ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1]
SUITES = ROOT / "suites"
FIXTURES = ROOT / "fixtures"
STAND_INS = PACKAGE / "subject/plugged/stand_ins"


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib's raises for an unknown user
