"""What the commands that run checks share: options into subjects, a survey, and the reports."""

import os
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby, product

from tconform.errors import Unusable
from tconform.explain.causes import explained
from tconform.harness import catalog
from tconform.harness.builds import Build
from tconform.harness.host import has_cuda, require_torch
from tconform.harness.index import Index
from tconform.harness.pool import Pool
from tconform.harness.process import Subject
from tconform.harness.survey import Survey
from tconform.harness.tally import subject_result
from tconform.render import folder, terminal
from tconform.results import Cause, Results


@dataclass
class Session:
    options: Namespace
    index: Index
    survey: Survey
    settings: list[tuple[str, str]]  # each device with each dtype

    def subjects(self, builds: list[Build]) -> list[Subject]:
        return [Subject(build, *setting) for build, setting in product(builds, self.settings)]

    def results(self, command: str, subjects: list[Subject]) -> Results:
        return Results(
            command=command,
            seed=self.options.seed,
            profile=self.options.profile,
            subjects=[subject_result(self.survey, subject) for subject in subjects],
        )

    def explain(self, results: Results, subjects: list[Subject]) -> None:
        if self.options.no_explain:
            return
        named = {(s.build.name, s.device, s.dtype): s for s in subjects}
        steps = [list(causes) for _, causes in groupby(results.causes, lambda cause: cause.step)]

        def explain_step(causes: list[Cause]) -> list[Cause]:
            step = causes[0]
            good, bad = (named[name, step.device, step.dtype] for name in (step.before, step.after))
            return explained(causes, self.survey, good, bad)

        with ThreadPoolExecutor(self.survey.pool.size) as pool:
            results.causes = [cause for causes in pool.map(explain_step, steps) for cause in causes]


@contextmanager
def session(options: Namespace) -> Iterator[Session]:
    """Check the shared options, then keep workers and a progress display until the end."""
    require_torch()
    if getattr(options, "out", None):
        folder.check_writable(options.out)
    devices = options.device or (["cpu", "cuda"] if has_cuda() else ["cpu"])
    if "cuda" in devices and not has_cuda():
        raise Unusable("--device cuda was asked for, but this torch finds no GPU")
    checks = catalog.select(options.k, options.family or [])
    settings = list(dict.fromkeys(product(devices, options.dtype or ["float32"])))
    pool = Pool(options.jobs or default_jobs(), options.time_limit)
    with closing(pool), terminal.progress() as progress:
        survey = Survey(
            pool, catalog.Cases(options.seed), checks, options.profile, options.fresh, progress
        )
        yield Session(options, index_of(options), survey, settings)


def index_of(options: Namespace) -> Index:
    return Index(options.wheelhouse and options.wheelhouse.absolute())


def default_jobs() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)


def why_nothing_is_proved(results: Results) -> str | None:
    for subject in results.subjects:
        if subject.problem:
            return subject.problem
        if errors := subject.errors:
            check, ending = errors[0]
            return (
                f"{check} could not be run on {subject.label}: {ending.detail} {ending.raised_in}"
            )
    if all(check.status == "unsupported" for s in results.subjects for check in s.checks):
        return "no selected check is supported, so none ran"
    return None


def publish(results: Results, options: Namespace) -> None:
    folder.write(results, options.out)
    terminal.show(results, options.out)
