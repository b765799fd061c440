"""Profiles differ only in the number of cases. Each one's cases begin the next one's."""

import math

PROFILES = {"quick": 5, "full": 20, "deep": 200}


def case_count(profile: str, weight: float) -> int:
    return math.ceil(PROFILES[profile] * weight)


def compiles(check: str) -> bool:
    return "flex_attention" in check or "/compiled_" in check


def runs_in(check: str, profile: str, device: str) -> bool:
    """On a CPU, compiling takes longer than all other checks together, so it waits for `deep`."""
    if device != "cpu":
        return True
    needs_gpu = any(
        word in check for word in ("efficient", "cudnn", "flash_attention_2", "offload")
    )
    return not needs_gpu and (profile == "deep" or not compiles(check))
