"""Turn settings into Python source and back, so that a remedy can be both tried and printed."""

import ast
import pprint
from typing import Any

import torch

from tconform.running.protocol import Examine
from tconform.support.errors import presentable


def as_source(values: dict[str, Any]) -> dict[str, str]:
    """Keep the values that a user could type."""
    kinds = (bool, int, float, str, list, dict, torch.dtype)
    return {
        key: pprint.pformat(value, width=10**6)
        for key, value in values.items()
        if isinstance(value, kinds)
    }


def stated(request: Examine, place: str) -> dict[str, Any]:
    return {
        key: getattr(torch, source[6:]) if source.startswith("torch.") else ast.literal_eval(source)
        for key, source in request.stated.get(place, {}).items()
    }


def complaint(problem: Exception) -> str:
    return presentable(f"raises {type(problem).__name__}: {' '.join(str(problem).split())}")[:600]
