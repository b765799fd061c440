"""The options that every command shares which runs checks."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    selection: str | None = None  # as for pytest's -k
    families: tuple[str, ...] = ()
    suites: tuple[Path, ...] = ()
    profile: str = "quick"
    seed: int = 0
    devices: tuple[str, ...] = ()  # none: those at hand
    dtypes: tuple[str, ...] = ("float32",)
    plugin: Path | None = None
    extras: tuple[str, ...] = ()
    config: str | None = None
    model: str | None = None
    prompts: Path | None = None
    trusts_remote_code: bool = False
    memory: float | None = None  # GiB for the model; None: what is free
    uses: frozenset[str] = frozenset()  # none: every feature counts
    wheelhouse: Path | None = None
    jobs: int | None = None  # None: one for each core
    time_limit: int = 20  # seconds for one case
    fresh: bool = False
    explains: bool = True

    @property
    def arguments(self) -> list[str]:
        """List the options that bring in something of the user's, as one would type them."""
        given: list[tuple[str, object]] = [("plugin", self.plugin), ("config", self.config)]
        given += [("model", self.model), ("prompts", self.prompts)]
        given += [("with", extra) for extra in self.extras] + [("suite", s) for s in self.suites]
        return [f"--{name}={value}" for name, value in given if value]
