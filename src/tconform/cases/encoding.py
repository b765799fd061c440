"""Cases as JSON."""

from typing import Any, Union

import msgspec

from tconform.cases import caches, checkpoints, generation, kernels, passes, training  # noqa: F401
from tconform.cases.prompts import Case

_ANY_CASE: Any = Union[Case, *Case.__subclasses__()]
_DECODER = msgspec.json.Decoder(_ANY_CASE)


def to_json(case: Case) -> str:
    return msgspec.json.encode(case).decode()


def from_json(text: str) -> Case:
    case: Case = _DECODER.decode(text)
    return case
