"""Profiles differ only in the number of cases. Each one's cases begin the next one's."""

import math

PROFILES = {"quick": 6, "full": 30, "deep": 300}


def case_count(profile: str, weight: float) -> int:
    return math.ceil(PROFILES[profile] * weight)
