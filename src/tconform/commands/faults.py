"""`tconform faults`: put each planted edit through the gate, and tally what it says."""

import tempfile
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from tconform.commands import gate
from tconform.commands.session import Session, session
from tconform.errors import Unusable
from tconform.harness.builds import Build, prepare
from tconform.harness.catalog import Cases, listed_checks
from tconform.harness.gate import Gate, likeliest_first
from tconform.harness.pool import Pool
from tconform.harness.probes import ScriptProbe
from tconform.harness.specs import Release
from tconform.harness.survey import Survey
from tconform.model.families import USUAL
from tconform.profiles import case_count
from tconform.render.terminal import say
from tconform.results import Difference
from tconform.selftest import edits
from tconform.selftest.edits import Edit

QUICK_SHARE = 0.85
SUSPECT_SHARE = 0.9


@dataclass
class Trial:
    edit: Edit
    blockers: list[Difference | None] = field(default_factory=list)  # one for each seed
    suspect_rank: int | None = None
    reproduces: bool = False

    def caught(self, seed_number: int, profile: str) -> bool:
        found = self.blockers[seed_number]
        return bool(
            found and found.number < case_count(profile, listed_checks()[found.check].weight)
        )


def run(options: Namespace) -> int:
    chosen = edits.load(options.names)
    options.no_explain = False
    options.family = options.family or list({f for edit in chosen for f in _families(edit)})
    with session(options) as current:
        versions = dict.fromkeys(edit.release for edit in chosen)
        releases = {v: prepare(Release(Version(v)), current.index) for v in versions}
        for version, release in releases.items():
            needed = {f for edit in chosen if edit.release == version for f in _families(edit)}
            for subject in current.subjects([release]):
                current.survey.only[subject] = {
                    c.id for c in current.survey.checks if c.family in needed
                }
        baselines = [
            replace(current.survey, cases=Cases(seed), results={}) for seed in options.seeds
        ]
        for survey in baselines:
            survey.complete(current.subjects(list(releases.values())))
        current.survey.pool.close()

        trials = []
        with ThreadPoolExecutor(current.survey.pool.size) as threads:
            for trial in threads.map(
                lambda e: _trial(e, releases[e.release], current, baselines), chosen
            ):
                say(_line(trial, options))
                trials.append(trial)
    return int(not _tally(trials, options))


def _families(edit: Edit) -> tuple[str, ...]:
    """Return the families that can run the edit: one if the file is its own, else the usual."""
    return (edit.family,) if edit.family else USUAL


def _trial(edit: Edit, release: Build, shared: Session, baselines: list[Survey]) -> Trial:
    trial, candidate = Trial(edit), edits.applied(edit, release)
    with closing(Pool(1, shared.options.time_limit, _families(edit))) as pool:
        for baseline in baselines:
            known = {
                s: {
                    c.id: results[c.id]
                    for c in baseline.checks
                    if c.id in results and c.family in _families(edit)
                }
                for s, results in baseline.results.items()
                if s.build == release
            }
            survey = replace(baseline, pool=pool, results=known, only={}, progress=lambda *_: None)
            current = replace(shared, survey=survey)
            # The order cannot change a verdict, and what caught it at one seed mostly does again.
            caught_it = {found.check.partition("[")[0] for found in trial.blockers if found}
            ordered = likeliest_first(
                [c for c in survey.checks if c.family in _families(edit)], release, candidate
            )
            survey.checks = sorted(ordered, key=lambda check: check.invariant not in caught_it)
            judged = gate.judge(current, release, candidate, [], fail_fast=True)
            trial.blockers.append(judged.first_blocker)
            if not judged.blocks and (problem := judged.why_it_cannot_pass()):
                raise Unusable(f"{edit.name}: {problem}")
            if shared.options.explain and judged.blocks and baseline is baselines[0]:
                _try_explanation(trial, current, judged)
    return trial


def _try_explanation(trial: Trial, current: Session, judged: Gate) -> None:
    cause = next(cause for cause in gate.findings(current, judged).causes if cause.explanation)
    assert cause.explanation
    ranked = [(s.function.file, s.function.name) for s in cause.explanation.suspects]
    if (edited := (trial.edit.file, trial.edit.function)) in ranked:
        trial.suspect_rank = ranked.index(edited) + 1
    pair = next(p for p in judged.pairs if (p[0].device, p[0].dtype) == (cause.device, cause.dtype))
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "reproducer.py")
        script.write_text(cause.explanation.reproducer, encoding="utf-8")
        probe = ScriptProbe(script, current.options.time_limit, preloaded=cause.device == "cpu")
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
