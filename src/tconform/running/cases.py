"""The cases of one seed. Every build is given these same ones."""

import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from tconform.models.traits import traits
from tconform.running.catalog import Catalog, imported
from tconform.running.protocol import Listed
from tconform.running.store import Store
from tconform.support.files import digest


class Drawn(Struct, frozen=True, array_like=True):
    choices: str  # from which a worker draws it again
    digest: str  # of the case itself
    traits: frozenset[str]


class Cases:
    def __init__(self, catalog: Catalog, seed: int):
        self.catalog, self.seed = catalog, seed
        self._store = Store("cases", seed, Drawn)
        self._drawn: dict[str, dict[int, Drawn]] = {}
        self._lock = threading.Lock()

    def drawn(self, check: str, numbers: Iterable[int]) -> list[Drawn]:
        listed, numbers = self.catalog.checks[check], list(numbers)
        with self._lock:
            if check not in self._drawn:
                self._drawn[check] = self._store.get(listed)
            known = self._drawn[check]
            new = {number: self._draw(listed, number) for number in numbers if number not in known}
            self._store.put(listed, new)
            known |= new
        return [known[number] for number in numbers]

    def choices(self, check: str, numbers: Iterable[int]) -> list[str]:
        return [drawn.choices for drawn in self.drawn(check, numbers)]

    def nth(self, check: str, number: int) -> Drawn:
        return self.drawn(check, [number])[0]

    def traits(self, check: str, number: int) -> frozenset[str]:
        return self.nth(check, number).traits

    def _draw(self, listed: Listed, number: int) -> Drawn:
        from tconform.testing import loading, sampling  # imports torch

        check = imported(listed)
        with loading.blamed_on(Path(listed.file)):
            choices, arguments = sampling.draw(check, self.seed, number)
        case = sampling.case_of(arguments)
        # Any other value's text may hold an address, so its choices stand for it.
        content = as_json(case) if isinstance(case, Struct) else choices
        return Drawn(choices, digest(content)[:8], traits(case))


def as_json(case: object) -> str:
    try:
        return msgspec.json.encode(case).decode()
    except (TypeError, ValueError, OverflowError):  # a user's case may be of any type
        return msgspec.json.encode(ascii(case)).decode()
