"""Profiles differ only in the number of cases. Each one's cases begin the next one's."""

import math
from typing import Literal

PROFILES = {"quick": 5, "full": 20, "deep": 200}
Need = Literal["gpu", "compiler"]


def case_count(profile: str, weight: float) -> int:
    return math.ceil(PROFILES[profile] * weight)


def runs_in(needs: Need | None, profile: str, device: str) -> bool:
    """On a CPU, compiling takes longer than all other checks together, so it waits for `deep`."""
    return device != "cpu" or needs is None or (needs == "compiler" and profile == "deep")
