"""The list of checks. That of the built-in ones is kept, so a later run needs no torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from tconform.models.architectures import by_design
from tconform.models.blueprint import VARIANTS, Blueprint
from tconform.models.description import OwnConfig
from tconform.models.families import FAMILIES, OTHER
from tconform.models.reading import read
from tconform.results.check_id import NO_FAMILY, parse_id
from tconform.running.host import require_torch
from tconform.running.protocol import Listed
from tconform.support.cache import blob_id, cache_folder, remembered
from tconform.support.errors import Unusable
from tconform.support.expression import Expression
from tconform.support.files import digest
from tconform.support.paths import PACKAGE, SUITES, suite_files

if TYPE_CHECKING:
    from tconform.testing.checks import Check

# The code that a worker runs for any check.
WORKER_CODE = ("models", "reference", "cases", "testing", "worker")
WORKER_MODULES = (
    "results/outcomes.py",
    "results/check_id.py",
    "running/protocol.py",
    "support/functions.py",
)


class Catalog:
    """The checks that apply: to each family, or to the user's own model."""

    def __init__(self, config: OwnConfig | None = None, suites: Sequence[Path] = ()):
        self.config, self.checks = config, {check.id: check for check in _built_in(config)}
        for file in suite_files(suites):
            for check in _listed(file, config) if file.parent != SUITES else ():
                if self.checks.setdefault(check.id, check) is not check:
                    raise Unusable(f"{file}: there is a check {check.id} already; rename the file")
        templates = [name for name, check in self.checks.items() if check.family == OTHER]
        self._templates = [self.checks.pop(name) for name in templates]

    def select(
        self,
        expression: str | None,
        families: Sequence[str],
        *,
        all_own: bool,
        with_tokenizers: bool,
    ) -> list[Listed]:
        """Select among these families' checks, and if `all_own` among all of the user's own."""
        for family in families:
            for template in self._templates if family not in FAMILIES else ():
                name = str(replace(parse_id(template.id), family=family))
                check = structs.replace(template, id=name, family=family, template=template.id)
                self.checks.setdefault(name, check)

        def is_wanted(check: Listed) -> bool:
            if check.family == NO_FAMILY:
                return with_tokenizers or not check.key
            return check.family in families or (all_own and not check.key)

        checks = list(filter(is_wanted, self.checks.values()))
        if not checks:
            raise Unusable("--family leaves out the family of --config")
        if expression and expression.strip():
            selected = Expression(expression)
            checks = [check for check in checks if selected.within(check.id)]
        if not checks:
            among = ", ".join(families) if len(families) < 12 else f"{len(families)} families"
            raise Unusable(f"-k {expression!r} selects no check of {among}; see `tconform checks`")
        return checks

    def with_blueprints(
        self, checks: list[Listed], blueprints: dict[str, Blueprint]
    ) -> list[Listed]:
        """Complete the checks of other architectures. Leave out those that have no model."""
        keys = {family: digest(blueprint) for family, blueprint in blueprints.items()}
        for check in checks:
            if check.template:
                key = check.key and digest([check.key, keys[check.family], by_design(check.family)])
                blueprint = blueprints[check.family]
                self.checks[check.id] = structs.replace(check, blueprint=blueprint, key=key)
        return [
            self.checks[c.id] for c in checks if not c.template or _has_a_model(self.checks[c.id])
        ]


def _has_a_model(check: Listed) -> bool:
    variants = len(check.blueprint.variants) if check.blueprint else 0
    return variants > 0 and not set(parse_id(check.id).parameters) & set(VARIANTS[variants:])


def imported(listed: Listed) -> "Check":
    from tconform.testing.loading import checks_in  # imports torch

    check = checks_in(Path(listed.file))[listed.template or listed.id]
    if listed.blueprint:
        return check.for_architecture(listed.blueprint)
    return replace(check, given=listed.config)


def _built_in(config: OwnConfig | None) -> list[Listed]:
    files = suite_files([SUITES])
    key = digest([_worker_digest(), [(str(f), _content(f)) for f in files], FAMILIES, config])

    def listed() -> list[Listed]:
        checks = (check for file in files for check in _listed(file, config))
        return [structs.replace(check, config=None) for check in checks]

    kept = remembered(cache_folder("cases") / f"{key}.checks", list[Listed], listed)
    return [structs.replace(check, config=config) for check in kept]


def _listed(file: Path, config: OwnConfig | None) -> Iterator[Listed]:
    require_torch()
    from tconform.testing import loading, sampling

    own, config_key = config and read(json.loads(config.shrunk)).family, digest(config)
    for name, check in loading.checks_in(file).items():
        family = check.id.family
        with loading.blamed_on(file):
            is_wanted = own is None or family in {own, NO_FAMILY}
            applies = family == OTHER or (
                is_wanted and sampling.applies(replace(check, given=config))
            )
        # Probes of shared code fall back on Llama. Nobody can list all that a user's suite runs.
        parts = [_worker_digest(), _content(file), _family(family), _family("llama"), config_key]
        if applies:
            yield Listed(
                id=name,
                family=family,
                file=str(file),
                key=digest(parts) if file.parent == SUITES else None,
                promise=check.promise,
                weight=check.weight,
                draws=bool(check.strategies),
                examples=len(check.examples),
                needs=check.needs,
                config=config,
            )


@cache
def _worker_digest() -> str:
    files = [file for name in WORKER_CODE for file in sorted((PACKAGE / name).rglob("*.py"))]
    files += [PACKAGE / name for name in WORKER_MODULES]
    return digest([list(map(_content, files)), version("hypothesis")])


@cache
def _content(file: Path) -> str:
    return blob_id(file.read_bytes())


def _family(name: str) -> str:
    return digest(FAMILIES.get(name))
