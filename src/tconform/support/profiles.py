"""Profiles differ only in the number of cases. Each one's cases begin the next one's."""

import math
from typing import Literal

PROFILES = {"quick": 5, "full": 20, "deep": 200}
Need = Literal["gpu", "compiler", "accelerate", "processes"]
WITH_ACCELERATE: tuple[Need, ...] = ("accelerate", "processes")


def case_count(profile: str, weight: float) -> int:
    return math.ceil(PROFILES[profile] * weight)


def runs_in(needs: Need | None, profile: str, device: str) -> bool:
    """On a CPU, compiling and starting processes are so slow that they wait for `deep`."""
    match needs:
        case "gpu":
            return device != "cpu"
        case "compiler":
            return device != "cpu" or profile == "deep"
        case "processes":
            return device == "cpu" and profile == "deep"
    return True
