"""Cases as JSON, and the traits by which the ledger of known issues refers to them."""

from collections.abc import Iterator
from typing import Any, Union

import msgspec

from tconform.cases import caches, checkpoints, generation, kernels, passes, training  # noqa: F401
from tconform.cases.prompts import Case
from tconform.model.description import Data

_ANY_CASE: Any = Union[Case, *Case.__subclasses__()]
_DECODER = msgspec.json.Decoder(_ANY_CASE)


def to_json(case: Case) -> str:
    return msgspec.json.encode(case).decode()


def from_json(text: str) -> Case:
    case: Case = _DECODER.decode(text)
    return case


def traits(case: Case) -> list[str]:
    """List the fields that are set, as `name` and `name:word`, and the situations that hold."""
    return sorted(set(_traits(case)))


def _traits(data: Data) -> Iterator[str]:
    yield from (name for name, holds in data.situations().items() if holds)
    for field in msgspec.structs.fields(data):
        value = getattr(data, field.name)
        if isinstance(value, str | bool) and field.name != "source":
            yield f"{field.name}:{str(value).lower()}"
        if value != field.default and not field.required:
            yield field.name
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, Data) and field.name not in {"draft", "earlier"}:
                yield from _traits(part)
