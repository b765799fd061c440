"""What the workflows that run checks share: builds, subjects, workers and their results."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from importlib import import_module
from itertools import chain, product
from threading import Thread

from tconform.builds.build import Build, prepare, with_extras
from tconform.builds.changes import PARTS
from tconform.builds.index import Index
from tconform.builds.overlays import accelerate_folder
from tconform.builds.specs import Spec
from tconform.explain.causes import explained
from tconform.models import own_config
from tconform.models.families import FAMILIES, USUAL, expanded
from tconform.results import blame
from tconform.results.check_id import parse_id
from tconform.results.harm import ranked
from tconform.results.schema import Cause, Results, Scope, SubjectResult
from tconform.results.soundness import scope_of
from tconform.running.blueprints import Drafter
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.running.collect import subject_result
from tconform.running.host import gpu, require_torch
from tconform.running.pool import Pool
from tconform.running.process import Subject
from tconform.running.runner import Progress, Runner
from tconform.support import cache_limit
from tconform.support.errors import Unusable, presentable
from tconform.support.profiles import WITH_ACCELERATE
from tconform.workflows import project
from tconform.workflows.checkpoint import Checkpoint, checkpoint_for
from tconform.workflows.options import RunOptions

MOST_JOBS = 16
MOST_EXPLAINED = 5  # of a run's causes; `tconform repro` explains any other
USED_AS = {"continuous batching": "batching", "Trainer": "trainer"}
# These build and rework models in ways that a plug-in has no part in.
STOCK_ONLY = {"batching", "calls", "heads", "life", "loading", "trainer"}


class NoTinyModel(Unusable):
    """A family that was asked for cannot be checked."""


@dataclass
class Session:
    options: RunOptions
    index: Index
    runner: Runner
    settings: list[tuple[str, str]]  # each device with each dtype
    own_family: str | None = None  # that of --config
    own_file: str | None = None  # and that file, if the family has no reference
    checkpoint: Checkpoint | None = None  # that of --model
    unbuilt: dict[str, str] = field(default_factory=dict)  # selected architectures, and why
    untried: dict[str, dict[str, str]] = field(default_factory=dict)  # their options, likewise
    _builds: dict[Spec, Build] = field(default_factory=dict)

    def builds(self, specs: Sequence[Spec]) -> list[Build]:
        def build(spec: Spec) -> Build:
            if spec not in self._builds:
                extras = list(self.options.extras)
                self._builds[spec] = with_extras(prepare(spec, self.index), extras, self.index)
            return self._builds[spec]

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(build, specs))

    def subjects(self, builds: list[Build], baseline: Build | None = None) -> list[Subject]:
        plugin = self.options.plugin and self.options.plugin.absolute()
        trains = any(check.needs in WITH_ACCELERATE for check in self.runner.checks)
        accelerate = accelerate_folder(self.index).path if trains else None
        return [
            Subject(b, *setting, plugin, bool(plugin), baseline, accelerate)
            for b, setting in product(builds, self.settings)
        ]

    def drafter(self, specs: Sequence[Spec]) -> Drafter:
        return Drafter(self.runner.pool, self.builds(specs), self.options.seed)

    def select(self, specs: Sequence[Spec] = (), default_families: Sequence[str] = USUAL) -> None:
        """Select the checks to run on these builds: of these families, unless others are named."""
        options, catalog = self.options, self.runner.cases.catalog
        named = options.families or ([self.own_family] if self.own_family else [])
        families = expanded(named or default_families, ())
        if "all" in named or set(families) - FAMILIES.keys():
            drafter = self.drafter(specs)
            known = sorted({name for families in drafter.families for name in families})
            families = expanded(named or default_families, expanded(known, ()))
            own = {check.family for check in catalog.checks.values()}
            for unknown in set(families) - {*FAMILIES, *known, *own}:
                alike = "".join(
                    f"; did you mean {n}?" for n in get_close_matches(unknown, known, 1)
                )
                raise NoTinyModel(
                    f"unknown family {unknown!r}: it is no causal LM of these builds{alike}"
                )
        if self.own_family:
            families = [family for family in families if family == self.own_family]
        # A choice of models leaves out what has no model.
        is_open = not (named or options.plugin) or "all" in named
        checks = catalog.select(
            options.selection, families, all_own=not options.families, with_tokenizers=is_open
        )
        checks = [
            check for check in checks if parse_id(check.id).suite not in self._beside_the_point
        ]
        if others := list(dict.fromkeys(check.family for check in checks if check.template)):
            blueprints = drafter.blueprints(others, self.own_file, self.runner.progress)
            self.unbuilt = {name: b.problem for name, b in blueprints.items() if b.problem}
            self.untried = {name: b.untried for name, b in blueprints.items() if b.untried}
            for name in self.unbuilt.keys() & set(named):
                raise NoTinyModel(f"{name} cannot be built as a tiny model: {self.unbuilt[name]}")
            checks = catalog.with_blueprints(checks, blueprints)
        self.runner.select(checks)

    @property
    def _beside_the_point(self) -> set[str]:
        """Name the suites that say nothing about the user's own code or model."""
        options = self.options
        if options.plugin:
            return STOCK_ONLY
        is_about_a_model = self.own_family and not options.selection
        return {
            suite for use, suite in USED_AS.items() if is_about_a_model and use not in options.uses
        }

    def with_controls(self, subjects: list[Subject]) -> list[Subject]:
        return list(dict.fromkeys(one for s in subjects for one in (s, s.control)))

    def scope(self, subjects: list[SubjectResult]) -> Scope:
        scope = scope_of(subjects, self.options.selection)
        scope.unbuilt, scope.untried_options = self.unbuilt, self.untried
        suites = {parse_id(check.id).suite for check in self.runner.checks}
        scope.parts_left_out = [part for part in PARTS if part not in suites]
        scope.uses = sorted(self.options.uses)
        return scope

    def results(self, command: str, subjects: list[Subject]) -> Results:
        results = Results(
            command=command,
            seed=self.options.seed,
            profile=self.options.profile,
            arguments=list(map(presentable, self.options.arguments)),
            subjects=[subject_result(self.runner, subject) for subject in subjects],
        )
        results.scope = self.scope(results.subjects)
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
        steps = defaultdict(list)
        for cause in results.causes:
            steps[cause.step].append(cause)
        worst = Counter(c.step for c in ranked(results.causes)[:MOST_EXPLAINED] if c.blocking)

        def explain_step(causes: list[Cause]) -> list[Cause]:
            if not any(cause.blocking for cause in causes):
                return causes
            step = causes[0]
            good, bad = (named[name, step.device, step.dtype] for name in (step.before, step.after))
            return explained(causes, self.runner, good, bad, worst[step.step])

        with ThreadPoolExecutor(self.runner.pool.size) as pool:
            results.causes = ranked([*chain(*pool.map(explain_step, steps.values()))])


@contextmanager
def open_session(
    options: RunOptions, progress: Progress, notify: Callable[[str], None]
) -> Iterator[Session]:
    """Check the options, then keep workers until the end. `notify` gets remarks for the user."""
    require_torch()
    if options.plugin:
        named = project.read_plugin(options.plugin)
        options = replace(options, families=options.families or tuple(named))
    devices = options.devices or (("cpu", "cuda") if gpu() else ("cpu",))
    if "cuda" in devices and not gpu():
        raise Unusable("--device cuda was asked for, but this torch finds no GPU")
    own = own_config.own_model(options.config) if options.config else None
    if own:
        notify(own.account)
    checkpoint = checkpoint_for(options)
    if checkpoint and not checkpoint.why_no_tiny_model:
        try:
            own = own_config.of_config(checkpoint.stock_config, checkpoint.name)
        except Unusable as problem:  # the checkpoint itself can be compared all the same
            checkpoint = replace(checkpoint, why_no_tiny_model=str(problem))
    catalog = Catalog(own.config if own else None, options.suites)
    index = Index(options.wheelhouse and options.wheelhouse.absolute())
    most_jobs = card.most_jobs if "cuda" in devices and (card := gpu()) else MOST_JOBS
    jobs = options.jobs or min(len(os.sched_getaffinity(0)), MOST_JOBS, most_jobs)
    with cache_limit.in_use(), closing(Pool(catalog, jobs, options.time_limit)) as pool:
        runner = Runner(
            pool, Cases(catalog, options.seed), [], options.profile, options.fresh, progress
        )
        settings = list(dict.fromkeys(product(devices, options.dtypes)))
        family, file = (own.family, own.file) if own else (None, None)
        yield Session(options, index, runner, settings, family, file, checkpoint)
