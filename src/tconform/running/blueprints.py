"""Ask the builds which architectures they have, and have the first of them draft each one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from tconform.builds.build import Build
from tconform.models.architectures import FOLDER, by_design
from tconform.models.blueprint import Blueprint
from tconform.running.client import Worker
from tconform.running.pool import Pool
from tconform.running.process import Subject
from tconform.running.runner import Progress
from tconform.support import cache
from tconform.support.files import digest
from tconform.support.paths import PACKAGE

T = TypeVar("T")
# All that a blueprint depends on, besides its build.
SOURCES = (
    *(FOLDER / name for name in ("sizes.toml", "overrides.toml", "options.toml")),
    PACKAGE / "testing/tolerance.py",
    *(PACKAGE / "models" / name for name in ("architectures.py", "blueprint.py", "spec.py")),
    *sorted((PACKAGE / "worker/drafting").glob("*.py")),
    *(
        PACKAGE / "worker/portable" / f"{name}.py"
        for name in ("architectures", "models", "checkpoints")
    ),
)


@dataclass
class Drafter:
    pool: Pool
    builds: Sequence[Build]
    seed: int

    @cached_property
    def families(self) -> list[dict[str, str]]:
        """For each build, the folder within models/ of each of its causal-LM model types."""
        with ThreadPoolExecutor(self.pool.size) as threads:
            return list(threads.map(self._families_of, self.builds))

    def _families_of(self, build: Build) -> dict[str, str]:
        """Builds with the same files and the same auto classes share one answer."""
        files = {p: blob * p.startswith("models/auto/") for p, blob in sorted(build.files.items())}
        return self._asked(["families", files], dict[str, str], Worker.families, build)

    def blueprints(
        self, model_types: Sequence[str], own_file: str | None, progress: Progress
    ) -> dict[str, Blueprint]:
        done: dict[str, Blueprint] = {}
        with ThreadPoolExecutor(self.pool.size) as threads:
            for blueprint in threads.map(
                partial(self._drafted, own_file, self.families), model_types
            ):
                done[blueprint.model_type] = blueprint
                progress("drafting tiny models", len(done), len(model_types))
        return done

    def _drafted(
        self, own_file: str | None, families: list[dict[str, str]], model_type: str
    ) -> Blueprint:
        """The first build that can makes the config, as an older release made a user's own."""
        blueprint = Blueprint(model_type=model_type, problem="no build has it")
        if reason := by_design(model_type).get("text"):
            return Blueprint(model_type=model_type, problem=f"by design, {reason}")
        for build, known in zip(self.builds, families, strict=True):
            if blueprint.problem and model_type in known:
                ask = partial(
                    Worker.draft, model_type=model_type, seed=self.seed, own_file=own_file
                )
                question = [Subject(build).key, model_type, self.seed, own_file]
                blueprint = self._asked(question, Blueprint, ask, build)
        return blueprint

    def _asked(
        self, question: object, kind: type[T], ask: Callable[[Worker], T], build: Build
    ) -> T:
        """The answer is kept, so `question` must hold all that it depends on."""
        subject = Subject(build)

        def answer() -> T:
            with self.pool.worker(subject) as worker:
                return ask(worker)

        if not subject.key:
            return answer()
        name = digest([self._sources, question])
        return cache.remembered(cache.cache_folder("blueprints") / name, kind, answer)

    @cached_property
    def _sources(self) -> str:
        return digest([cache.blob_id(file.read_bytes()) for file in SOURCES])
