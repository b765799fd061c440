"""The checks and their cases. Both are worked out once and kept, so a later run needs no torch."""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from tconform.errors import Unusable
from tconform.files import digest, write_whole
from tconform.harness.host import host_digest, require_torch
from tconform.harness.process import Subject
from tconform.harness.shelf import Shelf
from tconform.model.families import FAMILIES, USUAL
from tconform.model.reading import read
from tconform.model.traits import traits
from tconform.paths import FIXTURES, PACKAGE, SUITES, cache_folder
from tconform.protocol import Answers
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
def listed_checks(config: str | None = None) -> dict[str, Listed]:
    """List the checks that apply: to each family, or to the user's own model."""
    saved = cache_folder("cases") / f"{digest([suites_digest(), config])}.json"
    if not saved.exists():
        require_torch()
        from tconform.checking import checks, sampling

        own = config and read(json.loads(config)).family
        listed = [
            Listed(check.id, check.parameters["family"], check.weight, check.promise)
            for check in checks.all_checks().values()
            if own in {None, check.parameters["family"]}
            and sampling.applies(replace(check, config=config))
        ]
        write_whole(saved, msgspec.json.encode(listed))
    return {c.id: c for c in msgspec.json.decode(saved.read_bytes(), type=list[Listed])}


def select(
    expression: str | None, families: Sequence[str] = (), config: str | None = None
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

    def __init__(self, seed: int, config: str | None = None):
        self.seed, self.config = seed, config
        self.key = digest([suites_digest(), seed, config])
        self._shelf = Shelf(cache_folder("cases") / f"{self.key}.db", Drawn)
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

    def answers(self, check: str, subject: Subject) -> Answers:
        """Say where the reference's answers are kept. Only a stock release may add to them, since
        a plug-in or an edit could have patched torch under the reference."""
        name = digest([self.key, host_digest(), subject.device, subject.dtype, check])
        is_stock = subject.build.package.parents[1] == cache_folder("releases")
        return Answers(str(cache_folder("answers") / name), is_stock and not subject.plugin)

    def check(self, name: str) -> "Check":
        from tconform.checking.checks import all_checks  # imports torch

        return replace(all_checks()[name], config=self.config)

    def _draw(self, check: str, number: int) -> Drawn:
        from tconform.cases import encoding
        from tconform.checking import sampling

        case = sampling.draw(self.check(check), self.seed, number)
        return Drawn(encoding.to_json(case), traits(case))
