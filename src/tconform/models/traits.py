"""The words by which the ledger of known issues refers to a case or a model."""

from collections.abc import Iterator
from functools import cache

import msgspec

from tconform.models.description import Data

_fields = cache(msgspec.structs.fields)


def traits(data: object) -> frozenset[str]:
    """List the fields that are set, as `name` and `name:word`, and the situations that hold."""
    return frozenset(_traits(data) if isinstance(data, Data) else ())


def _traits(data: Data) -> Iterator[str]:
    yield from (name for name, holds in data.situations().items() if holds)
    for field in _fields(type(data)):
        value = getattr(data, field.name)
        if isinstance(value, str | bool) and field.name not in {"source", "text"}:
            yield f"{field.name}:{str(value).lower().replace(' ', '-')}"
        if value != field.default and not field.required:
            yield field.name
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, Data) and field.name not in {"draft", "earlier"}:
                yield from _traits(part)
