"""From the parsed command line and [tool.tconform] to typed options, and a session."""

import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from tconform.builds.index import Index
from tconform.builds.specs import package_in, version_in
from tconform.render import folder, terminal
from tconform.results import uses
from tconform.running.process import interrupt
from tconform.support.paths import user_path
from tconform.support.settings import Settings, as_list, settings_in
from tconform.workflows.options import RunOptions
from tconform.workflows.session import Session, open_session


@contextmanager
def session_for(arguments: Namespace) -> Iterator[Session]:
    options = _run_options(arguments)
    if "out" in arguments:
        folder.check_writable(arguments.out)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)
    with terminal.progress() as progress, open_session(options, progress, terminal.say) as session:
        yield session


def specs_of(arguments: Namespace) -> list[str]:
    return arguments.specs or as_list(settings_in(Path.cwd()).releases)


def suites_of(arguments: Namespace) -> tuple[Path, ...]:
    return tuple(arguments.suite or map(user_path, as_list(settings_in(Path.cwd()).suite)))


def index_of(arguments: Namespace) -> Index:
    return Index(arguments.wheelhouse and arguments.wheelhouse.absolute())


def _run_options(arguments: Namespace) -> RunOptions:
    """Take what the command line leaves open from the project in the working folder."""
    settings = _settings(arguments)
    if settings.k and not arguments.k:
        terminal.say(f"Using k = {settings.k!r} from [tool.tconform] in pyproject.toml.")
    takes_a_model = "model" in arguments and not (
        arguments.config or getattr(arguments, "script", None)
    )
    model = getattr(arguments, "model", None) or (settings.model if takes_a_model else None)
    return RunOptions(
        selection=(arguments.k or settings.k or "").strip() or None,
        families=tuple(arguments.family or as_list(settings.family)),
        suites=suites_of(arguments),
        profile=arguments.profile,
        seed=arguments.seed,
        devices=tuple(arguments.device or ()),
        dtypes=tuple(arguments.dtype or ["float32"]),
        plugin=arguments.plugin or (Path(settings.plugin) if settings.plugin else None),
        extras=tuple(arguments.extras or as_list(settings.with_)),
        config=arguments.config or (None if model else settings.config),
        model=model,
        prompts=getattr(arguments, "prompts", None)
        or (user_path(settings.prompts) if settings.prompts and model else None),
        trusts_remote_code=getattr(arguments, "trust_remote_code", False),
        memory=getattr(arguments, "memory", None),
        uses=uses.named(getattr(arguments, "uses", None) or as_list(settings.uses)),
        wheelhouse=arguments.wheelhouse,
        jobs=arguments.jobs,
        time_limit=arguments.time_limit,
        fresh=arguments.fresh,
        explains=not getattr(arguments, "no_explain", False),
    )


def _settings(arguments: Namespace) -> Settings:
    settings = settings_in(Path.cwd())
    if getattr(arguments, "script", None):
        # A bisect's script may lean on the plug-in's stand-ins. A matrix's replaces the plug-in.
        return replace(settings, k=None, plugin=settings.plugin if "good" in arguments else None)
    narrowing = [
        key
        for key in ("k", "family", "config", "plugin", "model", "prompts", "uses")
        if getattr(settings, key)
    ]
    gates_a_tree = "candidate" in arguments and not version_in(arguments.candidate)
    if narrowing and gates_a_tree and package_in(Path.cwd()):
        terminal.say(
            f"Ignoring {', '.join(narrowing)} in pyproject.toml: a candidate does not choose its "
            "own checks. Give them on the command line."
        )
        return replace(settings, **dict.fromkeys(narrowing))
    return settings
