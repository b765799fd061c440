"""The checks and their cases. Both are worked out once and kept, so a later run needs no torch."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

import msgspec
from msgspec import Struct

from tconform.errors import Unusable
from tconform.files import digest, write_whole
from tconform.harness.host import require_torch
from tconform.harness.shelf import Shelf
from tconform.paths import FIXTURES, PACKAGE, SUITES, cache_folder
from tconform.selection import Expression

# Everything that a worker runs, and so everything of ours that a result depends on.
WORKER_CODE = ("model", "reference", "cases", "checking", "subject", "outcomes.py", "protocol.py")


class Listed(Struct, frozen=True):
    id: str
    family: str
    weight: float
    promise: str

    @property
    def invariant(self) -> str:
        return self.id.partition("[")[0]


class Drawn(Struct, frozen=True, array_like=True):
    json: str
    traits: frozenset[str]


@cache
def suites_digest() -> str:
    places = [*(PACKAGE / name for name in WORKER_CODE), SUITES, FIXTURES / "models"]
    files = [file for place in places for file in sorted([place, *place.rglob("*")])]
    sources = [file.read_bytes() for file in files if file.suffix in {".py", ".toml"}]
    return digest(
        [[hashlib.sha256(source).hexdigest() for source in sources], version("hypothesis")]
    )


@cache
def listed_checks() -> dict[str, Listed]:
    saved = cache_folder("cases") / f"{suites_digest()}.json"
    if not saved.exists():
        require_torch()
        from tconform.checking.checks import all_checks

        listed = [
            Listed(c.id, c.parameters["family"], c.weight, c.promise) for c in all_checks().values()
        ]
        write_whole(saved, msgspec.json.encode(listed))
    return {c.id: c for c in msgspec.json.decode(saved.read_bytes(), type=list[Listed])}


def select(expression: str | None, families: Sequence[str] = ()) -> list[Listed]:
    checks = list(listed_checks().values())
    known = sorted({check.family for check in checks})
    if unknown := set(families) - {*known, "all"}:
        raise Unusable(f"unknown family {unknown.pop()!r}; choose from {', '.join(known)}")
    if families and "all" not in families:
        checks = [check for check in checks if check.family in families]
    if expression and expression.strip():
        wanted = Expression(expression)
        checks = [check for check in checks if wanted.within(check.id)]
    if not checks:
        raise Unusable(f"-k {expression!r} selects no check; `tconform checks` lists them")
    return checks


class Cases:
    """The cases of one seed. Every subject is given these same ones."""

    def __init__(self, seed: int):
        self.seed = seed
        self._shelf = Shelf(cache_folder("cases") / f"{suites_digest()}-{seed}.db", Drawn)
        self._drawn: dict[str, list[Drawn]] = {}
        self._lock = threading.Lock()

    def first(self, check: str, count: int) -> list[Drawn]:
        with self._lock:
            if len(self._drawn.get(check, [])) < count:
                kept = self._shelf.get(check, count)
                if new := {n: self._draw(check, n) for n in range(count) if n not in kept}:
                    self._shelf.put(check, new.items())
                self._drawn[check] = [drawn for _, drawn in sorted((kept | new).items())]
            return self._drawn[check][:count]

    def nth(self, check: str, number: int) -> Drawn:
        return self.first(check, number + 1)[number]

    def _draw(self, check: str, number: int) -> Drawn:
        from tconform.cases import encoding
        from tconform.checking import checks, sampling

        case = sampling.draw(checks.all_checks()[check], self.seed, number)
        return Drawn(encoding.to_json(case), frozenset(encoding.traits(case)))
