"""Put each planted edit through the gate, and tally what it says."""

import tempfile
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from packaging.version import Version

from tconform.builds import changes
from tconform.builds.build import Build, prepare
from tconform.builds.specs import Release
from tconform.cli.options import session_for
from tconform.models.families import EVERY, USUAL
from tconform.render.terminal import say
from tconform.results.check_id import NO_FAMILY, parse_id
from tconform.results.schema import Difference
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.running.pool import Pool
from tconform.running.protocol import Listed
from tconform.running.runner import Runner
from tconform.support.errors import Unusable
from tconform.workflows import gate
from tconform.workflows.build_tests import ScriptTest
from tconform.workflows.contest import Contest
from tconform.workflows.session import Session
from tools import edits
from tools.edits import Edit

QUICK_SHARE = 0.85
SUSPECT_SHARE = 0.9


@dataclass
class Trial:
    edit: Edit
    catalog: Catalog
    blockers: list[Difference | None] = field(default_factory=list)  # one for each seed
    suspect_rank: int | None = None
    reproduces: bool = False

    def caught(self, seed_number: int, profile: str) -> bool:
        found = self.blockers[seed_number]
        return bool(found and found.number in self.catalog.checks[found.check].numbers(profile))


def run(options: Namespace) -> int:
    chosen = edits.load(options.names)
    with session_for(options) as current:
        versions = dict.fromkeys(edit.release for edit in chosen)
        families = {family for edit in chosen for family in _families(edit)}
        current.select([Release(max(map(Version, versions)))], sorted(families))
        releases = {v: prepare(Release(Version(v)), current.index) for v in versions}
        subjects = {v: gate.with_footprints(current, release) for v, release in releases.items()}
        for version in releases:
            own = [edit for edit in chosen if edit.release == version]
            needed = {check.id for edit in own for check in _checks(edit, current.runner.checks)}
            current.runner.only |= dict.fromkeys(subjects[version], needed)
        catalog = current.runner.cases.catalog
        baselines = [
            replace(current.runner, cases=Cases(catalog, seed), results={}, footprints={})
            for seed in options.seeds
        ]
        for runner in baselines:
            runner.complete([*chain(*subjects.values())])
        current.runner.pool.close()

        trials = []
        with ThreadPoolExecutor(current.runner.pool.size) as threads:
            for trial in threads.map(
                lambda e: _trial(e, releases[e.release], current, baselines, options.explain),
                chosen,
            ):
                say(_line(trial, options))
                trials.append(trial)
    return int(not _tally(trials, options))


def _families(edit: Edit) -> tuple[str, ...]:
    """Return the families that the gate would run, but for shared code only the usual ones."""
    if changes.is_of_a_part(edit.file):
        return EVERY
    return (edit.family,) if edit.family else USUAL


def _checks(edit: Edit, checks: list[Listed]) -> list[Listed]:
    own = [check for check in checks if check.family in {*_families(edit), NO_FAMILY}]
    of_models = () if changes.is_of_a_part(edit.file) else None
    return gate.narrowed(own, changes.parts_using([edit.file]), of_models)


def _trial(
    edit: Edit, release: Build, shared: Session, baselines: list[Runner], explains: bool
) -> Trial:
    catalog = shared.runner.cases.catalog
    trial, candidate = Trial(edit, catalog), edits.applied(edit, release)
    with closing(Pool(catalog, 1, shared.options.time_limit)) as pool:
        for baseline in baselines:
            checks = _checks(edit, baseline.checks)
            known = {
                s: {c.id: results[c.id] for c in checks if c.id in results}
                for s, results in baseline.results.items()
                if s.build == release
            }
            runner = replace(
                baseline,
                pool=pool,
                results=known,
                only={},
                few={},
                skipped={},
                reached={},
                progress=lambda *_: None,
            )
            current = replace(shared, runner=runner)
            # The order cannot change a verdict, and what caught it at one seed mostly does again.
            caught_it = {parse_id(found.check).invariant for found in trial.blockers if found}
            ordered = gate.likeliest_first(checks, release, candidate)
            runner.select(sorted(ordered, key=lambda c: parse_id(c.id).invariant not in caught_it))
            judged = gate.run_contest(current, release, candidate, [], fail_fast=True)
            trial.blockers.append(judged.first_blocker)
            if not judged.blocks and (problem := judged.why_it_cannot_pass()):
                raise Unusable(f"{edit.name}: {problem}")
            if explains and judged.blocks and baseline is baselines[0]:
                _try_explanation(trial, current, judged)
    return trial


def _try_explanation(trial: Trial, current: Session, judged: Contest) -> None:
    cause = next(cause for cause in gate.findings(current, judged).causes if cause.explanation)
    assert cause.explanation
    ranked = [(s.function.file, s.function.name) for s in cause.explanation.suspects]
    if (edited := (trial.edit.file, trial.edit.function)) in ranked:
        trial.suspect_rank = ranked.index(edited) + 1
    pair = next(p for p in judged.pairs if (p[0].device, p[0].dtype) == (cause.device, cause.dtype))
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "reproducer.py")
        script.write_text(cause.explanation.reproducer, encoding="utf-8")
        probe = ScriptTest(script, current.options.time_limit, preloaded=cause.device != "cuda")
        trial.reproduces = [probe(subject).verdict for subject in pair] == ["good", "bad"]


def _line(trial: Trial, options: Namespace) -> str:
    def at(seed_number: int) -> str:
        caught = [p for p in ("quick", options.profile) if trial.caught(seed_number, p)]
        if trial.edit.harmless:
            return "FALSE ALARM" if caught else "silent"
        return caught[0] if caught else "MISSED"

    line = (
        f"{trial.edit.name} ({trial.edit.release}): {', '.join(map(at, range(len(options.seeds))))}"
    )
    if first := next(filter(None, trial.blockers), None):
        line += f"; by {first.check}"
    if options.explain and trial.blockers[0]:
        line += (
            f"; suspect {trial.suspect_rank}; reproducer {'works' if trial.reproduces else 'FAILS'}"
        )
    return line


def _tally(trials: list[Trial], options: Namespace) -> bool:
    """Print the totals, and tell whether they meet the targets."""
    faults = [trial for trial in trials if not trial.edit.harmless]
    harmless = [trial for trial in trials if trial.edit.harmless]
    met = True
    for number, seed in enumerate(options.seeds):
        quick, caught = (
            sum(t.caught(number, p) for t in faults) for p in ("quick", options.profile)
        )
        alarms = sum(trial.caught(number, options.profile) for trial in harmless)
        say(
            f"seed {seed}: of {len(faults)} faults, {options.profile} caught {caught} and quick "
            f"{quick}; of {len(harmless)} refactors, {alarms} raised an alarm"
        )
        met &= caught == len(faults) and quick >= QUICK_SHARE * len(faults) and not alarms
    if options.explain:
        explained = [trial for trial in faults if trial.blockers[0]]
        named = sum(trial.suspect_rank in {1, 2, 3} for trial in explained)
        working = sum(trial.reproduces for trial in explained)
        say(
            f"of {len(explained)} findings, {named} had the edited function among the first three "
            f"suspects, and {working} a reproducer that passes on the release and fails on the copy"
        )
        met &= named >= SUSPECT_SHARE * len(explained) and working == len(explained)
    return met
