"""The checks and their cases. Both are worked out once and kept, so a later run needs no torch."""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

from msgspec import Struct

from tconform.cache import cache_folder, remembered
from tconform.errors import Unusable
from tconform.files import digest
from tconform.harness.host import require_torch
from tconform.harness.store import Store
from tconform.model.description import OwnConfig
from tconform.model.families import FAMILIES, USUAL
from tconform.model.reading import read
from tconform.model.traits import traits
from tconform.paths import FIXTURES, PACKAGE, SUITES
from tconform.profiles import Need
from tconform.selection import Expression

if TYPE_CHECKING:
    from tconform.checking.checks import Check

# Everything that a worker runs, and so everything of ours that a result depends on.
WORKER_CODE = ("model", "reference", "cases", "checking", "subject", "outcomes.py", "protocol.py")


class Listed(Struct, frozen=True):
    id: str
    family: str
    weight: float
    promise: str
    needs: Need | None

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
def listed_checks(config: OwnConfig | None = None) -> dict[str, Listed]:
    """List the checks that apply: to each family, or to the user's own model."""

    def listed() -> list[Listed]:
        require_torch()
        from tconform.checking import checks, sampling

        own = config and read(json.loads(config.shrunk)).family
        return [
            Listed(check.id, check.parameters["family"], check.weight, check.promise, check.needs)
            for check in checks.all_checks().values()
            if own in {None, check.parameters["family"]}
            and sampling.applies(replace(check, config=config))
        ]

    saved = cache_folder("cases") / f"{digest([suites_digest(), config])}.checks"
    return {check.id: check for check in remembered(saved, list[Listed], listed)}


def select(
    expression: str | None, families: Sequence[str] = (), config: OwnConfig | None = None
) -> list[Listed]:
    if unknown := set(families) - {*FAMILIES, "all"}:
        raise Unusable(
            f"unknown family {unknown.pop()!r}; choose from {', '.join(FAMILIES)} or all"
        )
    wanted = FAMILIES if "all" in families else families or (FAMILIES if config else USUAL)
    checks = [check for check in listed_checks(config).values() if check.family in wanted]
    if not checks:
        raise Unusable("--family leaves out the family of --config")
    if expression and expression.strip():
        selected = Expression(expression)
        checks = [check for check in checks if selected.within(check.id)]
    if not checks:
        raise Unusable(
            f"-k {expression!r} selects no check of {', '.join(wanted)}; see `tconform checks`"
        )
    return checks


class Cases:
    """The cases of one seed. Every subject is given these same ones."""

    def __init__(self, seed: int, config: OwnConfig | None = None):
        self.seed, self.config = seed, config
        self.key = digest([suites_digest(), seed, config])
        self._store = Store("cases", self.key, Drawn)
        self._drawn: dict[str, list[Drawn]] = {}
        self._lock = threading.Lock()

    def first(self, check: str, count: int) -> list[Drawn]:
        with self._lock:
            if len(self._drawn.get(check, [])) < count:
                kept = self._store.get(check)
                new = {n: self._draw(check, n) for n in range(count) if n not in kept}
                self._store.put(check, new)
                self._drawn[check] = [drawn for _, drawn in sorted((kept | new).items())]
            return self._drawn[check][:count]

    def nth(self, check: str, number: int) -> Drawn:
        return self.first(check, number + 1)[number]

    def check(self, name: str) -> "Check":
        from tconform.checking.checks import all_checks  # imports torch

        return replace(all_checks()[name], config=self.config)

    def _draw(self, check: str, number: int) -> Drawn:
        from tconform.cases import encoding
        from tconform.checking import sampling

        case = sampling.draw(self.check(check), self.seed, number)
        return Drawn(encoding.to_json(case), traits(case))
