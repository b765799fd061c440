"""Profiles differ only in the number of cases. Each one's cases begin the next one's."""

import math
from typing import Literal

PROFILES = {"quick": 5, "full": 20, "deep": 200}
SIMULATED = "simulated"
DEVICES = ("cpu", "cuda", SIMULATED)
Need = Literal["gpu", "real device", "compiler", "accelerate", "processes"]
WITH_ACCELERATE: tuple[Need, ...] = ("accelerate", "processes")


def case_count(profile: str, weight: float) -> int:
    return math.ceil(PROFILES[profile] * weight)


def runs_in(needs: Need | None, profile: str, device: str) -> bool:
    """Compiling and starting processes are slow, so they wait for a larger profile."""
    match needs:
        case "gpu":
            return device == "cuda"
        case "compiler":
            return (device, profile) in {("cuda", "full"), ("cuda", "deep"), ("cpu", "deep")}
        case "processes":
            return device == "cpu" and profile == "deep"
        case "accelerate" | "real device":
            return device != SIMULATED
    return True
