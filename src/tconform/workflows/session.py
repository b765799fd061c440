"""What the workflows that run checks share: builds, subjects, workers and their results."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import groupby, product
from threading import Thread

from tconform.builds.build import Build, prepare, with_extras
from tconform.builds.index import Index
from tconform.builds.specs import Spec
from tconform.explain.causes import explained
from tconform.models import own_config
from tconform.models.families import USUAL
from tconform.results import blame
from tconform.results.schema import Cause, Results
from tconform.results.soundness import scope_of
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.running.collect import subject_result
from tconform.running.host import gpu_name, require_torch
from tconform.running.pool import Pool
from tconform.running.process import Subject
from tconform.running.runner import Progress, Runner
from tconform.support.errors import Unusable, presentable
from tconform.workflows import project
from tconform.workflows.options import RunOptions

MOST_JOBS = 16


@dataclass
class Session:
    options: RunOptions
    index: Index
    runner: Runner
    settings: list[tuple[str, str]]  # each device with each dtype

    def builds(self, specs: Sequence[Spec]) -> list[Build]:
        def build(spec: Spec) -> Build:
            return with_extras(prepare(spec, self.index), list(self.options.extras), self.index)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(build, specs))

    def subjects(self, builds: list[Build], baseline: Build | None = None) -> list[Subject]:
        plugin = self.options.plugin and self.options.plugin.absolute()
        return [
            Subject(b, *setting, plugin, bool(plugin), baseline)
            for b, setting in product(builds, self.settings)
        ]

    def select(self, default_families: Sequence[str] = USUAL) -> None:
        """Select the checks to run: of these families, unless the options name others."""
        options, catalog = self.options, self.runner.cases.catalog
        self.runner.select(catalog.select(options.selection, options.families, default_families))

    def with_controls(self, subjects: list[Subject]) -> list[Subject]:
        return list(dict.fromkeys(one for s in subjects for one in (s, s.control)))

    def results(self, command: str, subjects: list[Subject]) -> Results:
        results = Results(
            command=command,
            seed=self.options.seed,
            profile=self.options.profile,
            arguments=list(map(presentable, self.options.arguments)),
            subjects=[subject_result(self.runner, subject) for subject in subjects],
        )
        results.scope = scope_of(results.subjects, self.options.selection)
        if self.options.plugin:
            results.controls = [subject_result(self.runner, s.control) for s in subjects]
            for subject, control in zip(results.subjects, results.controls, strict=True):
                blame.assign(subject, control)
        return results

    def prepare_to_explain(self) -> None:
        """Import torch here too, on the core that waits while the workers' own is imported."""
        if self.options.explains and self.runner.pool.size > 1:
            Thread(target=import_module, args=["tconform.explain.finding"]).start()

    def explain(self, results: Results, subjects: list[Subject]) -> None:
        if not self.options.explains:
            return
        named = {(s.build.name, s.device, s.dtype): s for s in subjects}
        steps = [list(causes) for _, causes in groupby(results.causes, lambda cause: cause.step)]

        def explain_step(causes: list[Cause]) -> list[Cause]:
            if not any(cause.blocking for cause in causes):
                return causes
            step = causes[0]
            good, bad = (named[name, step.device, step.dtype] for name in (step.before, step.after))
            return explained(causes, self.runner, good, bad)

        with ThreadPoolExecutor(self.runner.pool.size) as pool:
            results.causes = [cause for causes in pool.map(explain_step, steps) for cause in causes]


@contextmanager
def open_session(
    options: RunOptions, progress: Progress, notify: Callable[[str], None]
) -> Iterator[Session]:
    """Check the options, then keep workers until the end. `notify` gets remarks for the user."""
    require_torch()
    if options.plugin:
        named = project.read_plugin(options.plugin)
        options = replace(options, families=options.families or tuple(named))
    devices = options.devices or (("cpu", "cuda") if gpu_name() else ("cpu",))
    if "cuda" in devices and not gpu_name():
        raise Unusable("--device cuda was asked for, but this torch finds no GPU")
    config = None
    if options.config:
        shrunk = own_config.shrink(own_config.fetch(options.config), options.config)
        config = shrunk.config
        notify(shrunk.account)
    catalog = Catalog(config, options.suites)
    index = Index(options.wheelhouse and options.wheelhouse.absolute())
    jobs = options.jobs or min(len(os.sched_getaffinity(0)), MOST_JOBS)
    with closing(Pool(catalog, jobs, options.time_limit)) as pool:
        runner = Runner(
            pool, Cases(catalog, options.seed), [], options.profile, options.fresh, progress
        )
        yield Session(options, index, runner, list(dict.fromkeys(product(devices, options.dtypes))))
