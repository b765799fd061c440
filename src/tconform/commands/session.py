"""What the commands that run checks share: options into subjects, a survey, and the reports."""

import os
import signal
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby, product
from pathlib import Path
from threading import Thread

from tconform.errors import Unusable, presentable
from tconform.explain.causes import explained
from tconform.harness import catalog, own_model
from tconform.harness.builds import Build, prepare, with_extras
from tconform.harness.host import gpu_name, require_torch
from tconform.harness.index import Index
from tconform.harness.pool import Pool
from tconform.harness.process import Subject, interrupt
from tconform.harness.specs import Spec, package_in, version_in
from tconform.harness.survey import Survey
from tconform.harness.tally import scope_of, subject_result
from tconform.plugins import blame, project
from tconform.render import folder, terminal
from tconform.results import Cause, Results


@dataclass
class Session:
    options: Namespace
    index: Index
    survey: Survey
    settings: list[tuple[str, str]]  # each device with each dtype

    def builds(self, specs: Sequence[Spec]) -> list[Build]:
        def build(spec: Spec) -> Build:
            return with_extras(prepare(spec, self.index), self.options.extras or [], self.index)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(build, specs))

    def subjects(self, builds: list[Build], baseline: Build | None = None) -> list[Subject]:
        plugin = self.options.plugin and self.options.plugin.absolute()
        return [
            Subject(b, *setting, plugin, bool(plugin), baseline)
            for b, setting in product(builds, self.settings)
        ]

    def select(self, checks: list[catalog.Listed]) -> None:
        self.survey.checks = checks
        self.survey.pool.families = tuple(dict.fromkeys(check.family for check in checks))

    def with_controls(self, subjects: list[Subject]) -> list[Subject]:
        return list(dict.fromkeys(one for s in subjects for one in (s, s.control)))

    def results(self, command: str, subjects: list[Subject]) -> Results:
        given = [("plugin", self.options.plugin), ("config", self.options.config)]
        given += [("with", extra) for extra in self.options.extras or []]
        results = Results(
            command=command,
            seed=self.options.seed,
            profile=self.options.profile,
            arguments=[presentable(f"--{name}={value}") for name, value in given if value],
            subjects=[subject_result(self.survey, subject) for subject in subjects],
        )
        results.scope = scope_of(results.subjects, (self.options.k or "").strip() or None)
        if self.options.plugin:
            results.controls = [subject_result(self.survey, s.control) for s in subjects]
            for subject, control in zip(results.subjects, results.controls, strict=True):
                blame.assign(subject, control)
        return results

    def prepare_to_explain(self) -> None:
        """Import torch here too, on the core that waits while the workers' own is imported."""
        if not self.options.no_explain and self.survey.pool.size > 1:
            Thread(target=import_module, args=["tconform.explain.finding"]).start()

    def explain(self, results: Results, subjects: list[Subject]) -> None:
        if self.options.no_explain:
            return
        named = {(s.build.name, s.device, s.dtype): s for s in subjects}
        steps = [list(causes) for _, causes in groupby(results.causes, lambda cause: cause.step)]

        def explain_step(causes: list[Cause]) -> list[Cause]:
            if not any(cause.blocking for cause in causes):
                return causes
            step = causes[0]
            good, bad = (named[name, step.device, step.dtype] for name in (step.before, step.after))
            return explained(causes, self.survey, good, bad)

        with ThreadPoolExecutor(self.survey.pool.size) as pool:
            results.causes = [cause for causes in pool.map(explain_step, steps) for cause in causes]


@contextmanager
def session(options: Namespace, default_families: Sequence[str] = ()) -> Iterator[Session]:
    """Check the shared options, then keep workers and a progress display until the end."""
    require_torch()
    _fill_from_project(options)
    if options.plugin:
        named = project.read_plugin(options.plugin)
        options.family = options.family or named
    if getattr(options, "out", None):
        folder.check_writable(options.out)
    devices = options.device or (["cpu", "cuda"] if gpu_name() else ["cpu"])
    if "cuda" in devices and not gpu_name():
        raise Unusable("--device cuda was asked for, but this torch finds no GPU")
    config = None
    if options.config:
        shrunk = own_model.shrink(own_model.fetch(options.config), options.config)
        config = shrunk.config
        terminal.say(shrunk.account)
    checks = catalog.select(options.k, options.family or default_families, config)
    families = tuple(dict.fromkeys(check.family for check in checks))
    settings = list(dict.fromkeys(product(devices, options.dtype or ["float32"])))
    pool = Pool(options.jobs or default_jobs(), options.time_limit, families)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)
    with closing(pool), terminal.progress() as progress:
        survey = Survey(
            pool,
            catalog.Cases(options.seed, config),
            checks,
            options.profile,
            options.fresh,
            progress,
        )
        yield Session(options, index_of(options), survey, settings)


def _fill_from_project(options: Namespace) -> None:
    """Take what the command line leaves open from [tool.tconform] in the working folder."""

    def listed(value: list[str] | str | None) -> list[str] | None:
        return [value] if isinstance(value, str) else value

    settings = project.settings(Path.cwd())
    defaults = {
        "plugin": settings.plugin and Path(settings.plugin),
        "extras": listed(settings.with_),
        "specs": listed(settings.releases),
        "family": listed(settings.family),
        "k": None if getattr(options, "script", None) else settings.k,
        "config": settings.config,
    }
    narrowing = [key for key in ("k", "family", "config") if defaults[key]]
    if narrowing and _is_within_the_candidate(options):
        terminal.say(
            f"Ignoring {', '.join(narrowing)} in pyproject.toml: a candidate does not choose its "
            "own checks. Give them on the command line."
        )
        defaults |= dict.fromkeys(narrowing)
    elif defaults["k"] and not options.k:
        terminal.say(f"Using k = {settings.k!r} from [tool.tconform] in pyproject.toml.")
    vars(options).update({k: v for k, v in defaults.items() if not getattr(options, k, None)})


def _is_within_the_candidate(options: Namespace) -> bool:
    """Tell whether this is the gate of a tree, or of what was built from it, run in that tree."""
    is_release = options.command != "gate" or version_in(options.candidate)
    return not is_release and package_in(Path.cwd()) is not None


def index_of(options: Namespace) -> Index:
    return Index(options.wheelhouse and options.wheelhouse.absolute())


def default_jobs() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)


def publish(results: Results, options: Namespace) -> None:
    folder.write(results, options.out)
    terminal.show(results, options.out)
