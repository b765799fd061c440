"""A check's id: its invariant, its family and its other parameters."""

import re
from dataclasses import dataclass
from functools import cache

NO_FAMILY = "any"  # stands in the id of a check that uses no model


@dataclass(frozen=True)
class CheckId:
    """Written `suite/name[family-parameter-...]`, with an underscore for any hyphen in a part."""

    suite: str
    name: str
    family: str
    parameters: tuple[str, ...] = ()

    @property
    def invariant(self) -> str:
        return f"{self.suite}/{self.name}"

    def is_of(self, family: str) -> bool:
        return as_part(self.family) == as_part(family)

    def __str__(self) -> str:
        return f"{self.invariant}[{'-'.join(map(as_part, (self.family, *self.parameters)))}]"


@cache
def parse_id(text: str) -> CheckId:
    invariant, _, label = text.removesuffix("]").partition("[")
    suite, _, name = invariant.partition("/")
    family, *parameters = label.split("-")
    return CheckId(suite, name, family, tuple(parameters))


def as_part(value: str) -> str:
    return re.sub(r"[^\w.]", "_", value).lower()
