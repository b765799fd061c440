"""Run a candidate against its baseline, and confirm each finding before it counts."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, product

from tconform.builds.changes import changed_files
from tconform.models.families import FAMILIES
from tconform.results.accept import Entry
from tconform.results.blocking import Judge, is_harmful
from tconform.results.diff import differences
from tconform.results.schema import Difference
from tconform.results.soundness import trouble, why_nothing_is_proved
from tconform.running.collect import subject_result
from tconform.running.process import Subject
from tconform.running.runner import Runner
from tconform.support.errors import presentable
from tconform.support.profiles import SIMULATED
from tconform.workflows.placement import cases_that_reach_the_change
from tconform.workflows.untouched import changed_functions, untouched_cases

# After this many checks have hung, the verdict is clear and waiting for the rest tells nothing.
MOST_HANGS = 2


@dataclass
class Contest:
    runner: Runner
    pairs: list[tuple[Subject, Subject]]  # baseline and candidate, for each device and dtype
    judge: Judge
    # For each candidate and check with a blocking change: whether a fresh process showed it too.
    confirmed: dict[tuple[Subject, str], bool] = field(default_factory=dict)
    stopped_early: bool = False
    carried_over: int = 0  # cases whose result on the baseline stands for the candidate's

    @property
    def blocks(self) -> bool:
        return any(self.confirmed.values())

    @property
    def first_blocker(self) -> Difference | None:
        baselines = {candidate: baseline for baseline, candidate in self.pairs}
        confirmed = (key for key, holds in self.confirmed.items() if holds)
        return next((self.unaccepted(baselines[s], s, check)[0] for s, check in confirmed), None)

    def why_it_cannot_pass(self) -> str | None:
        """With nothing blocking, say what still keeps the run from showing the candidate sound."""
        before, after = (
            [subject_result(self.runner, s) for s in side] for side in zip(*self.pairs, strict=True)
        )
        if problem := trouble(before) or why_nothing_is_proved(after):
            return problem
        for check in (check for (_, check), holds in self.confirmed.items() if not holds):
            return (
                f"{check} failed, but not in a fresh process, so it is flaky or depends on the "
                "checks before it; run the same selection again with --fresh"
            )
        ran = [case for s in after for check in s.checks for case in check.cases.values()]
        if self.pairs[0][1].plugin and not any(case.status == "pass" for case in ran):
            return "the plug-in passes no case on either side"
        for side in after:  # each device and dtype must show something of its own
            is_judged = any(check.status != "unsupported" for check in side.checks)
            if is_judged and not any(check.passes_anything for check in side.checks):
                return f"{side.label} passes no comparison"
        is_known_good = any(check.passes_anything for s in before for check in s.checks)
        if not is_known_good and any(case.failures for case in ran):
            return (
                f"{before[0].name} passes no comparison, so it cannot excuse the candidate's faults"
            )
        for baseline, candidate in self.pairs:
            old, new = (self.runner.results[subject] for subject in (baseline, candidate))
            if any(not cases or cases.keys() != new[check].keys() for check, cases in old.items()):
                return f"results are missing for {candidate.build.name}"
            for check, results in old.items():
                # A death stands for the rest of its check, which may have passed had it run.
                for number, result in results.items():
                    if result.ending.is_death and new[check][number].status == "crash":
                        how = result.ending.detail
                        return f"{check} cannot be compared; on {baseline.build.name}, {how}"
        return None

    @property
    def unchecked(self) -> list[str]:
        """List the changed files in which no changed code ran."""
        baseline, candidate = (subject.build for subject in self.pairs[0])
        cases = (self.runner.reached.get(subject, {}).values() for _, subject in self.pairs)
        reached = {file for files in chain(*cases) for file in files}
        return [presentable(f) for f in changed_files(baseline, candidate) if f not in reached]

    def stale_entries(self) -> list[Entry]:
        """List the accepted entries that cover nothing, although all that they name was run."""
        if self.stopped_early or self.runner.problems:
            return []
        checks = [check.id for check in self.runner.checks]
        found = [d for pair in self.pairs for c in checks for d in self._differences(*pair, c)]
        left_out = self.runner.cases.catalog.checks.keys() - checks
        return [
            entry
            for entry in self.judge.accepted
            if not any(is_harmful(d) and entry.covers(d) for d in found)
            and not any(map(entry.names, left_out))
        ]

    def run(self, *, fail_fast: bool, simulates: bool = False) -> None:
        """If it `simulates`, the cases that reach the change go on to the simulated device."""
        # Most faults show in the first cases of some check, so look at all of those first.
        for profile in dict.fromkeys(["quick", self.runner.profile] if fail_fast else [None]):
            self._skip_untouched(profile, waits=not fail_fast)
            self._run_all(profile, fail_fast=fail_fast)
            if profile != "quick" and not self.stopped_early and self._widen():
                self._run_all(profile, fail_fast=fail_fast)
            if not self.stopped_early and self._unskip_first_cases():
                self._run_all(profile, fail_fast=fail_fast)
            if not self.stopped_early and self._unskip_all_if_anything_changed():
                self._run_all(profile, fail_fast=fail_fast)
            if simulates and not self.stopped_early and self._add_simulated():
                self._run_all(profile, fail_fast=fail_fast)
            if self.stopped_early:
                return
        self._carry_over()
        self._confirm_all()

    def _run_all(self, profile: str | None, *, fail_fast: bool) -> None:
        while not self.stopped_early and self._run_until_alarmed(profile, fail_fast=fail_fast):
            self._confirm_all()
            self.stopped_early = self.blocks

    def _skip_untouched(self, profile: str | None, *, waits: bool) -> None:
        """Skip what ran no changed function on the baseline. If it `waits`, that is run first."""
        runner, pairs = self.runner, [pair for pair in self.pairs if pair[0].notes_footprints]
        if not pairs or runner.fresh:
            return
        if (changed := changed_functions(*(side.build for side in pairs[0]))) is None:
            return
        if waits:
            runner.complete([baseline for baseline, _ in pairs], profile)
        for baseline, candidate in pairs:
            list(runner.recall(baseline, profile))
            runner.skipped[candidate] = untouched_cases(runner, baseline, changed)

    def _unskip_first_cases(self) -> bool:
        """Changed code may spoil what other code uses, so some untouched cases run after it."""
        first = {(check.id, 0) for check in self.runner.checks if check.family in FAMILIES}
        for skipped in self.runner.skipped.values():
            skipped -= first
        return bool(self.runner.skipped)

    def _unskip_all_if_anything_changed(self) -> bool:
        """Only a run that shows no change of any kind rests on footprints."""
        checks = product(self.pairs, self.runner.checks)
        if self.runner.skipped and any(self._differences(*pair, c.id) for pair, c in checks):
            self.runner.skipped.clear()
            return True
        return False

    def _carry_over(self) -> None:
        for baseline, candidate in self.pairs:
            skipped = self.runner.skipped.get(candidate, ())
            for check, own in self.runner.results.get(candidate, {}).items():
                for number, result in self.runner.results.get(baseline, {}).get(check, {}).items():
                    if number not in own and (check, number) in skipped:
                        own[number] = result
                        self.carried_over += 1

    def _widen(self) -> bool:
        """Take a check off `quick` if it runs a changed line that none of the full ones does."""
        runner, lines = self.runner, defaultdict[str, set[tuple[str, int]]](set)
        for _, candidate in self.pairs:
            for (check, _), files in runner.reached.get(candidate, {}).items():
                lines[check] |= {(file, line) for file, own in files.items() for line in own}
        covered = {line for check in lines.keys() - runner.at_quick for line in lines[check]}
        widened = {check for check in runner.at_quick if lines[check] - covered}
        runner.at_quick -= widened
        return bool(widened)

    def _add_simulated(self) -> bool:
        if cases := cases_that_reach_the_change(self.runner, self.pairs[0][1]):
            baseline, candidate = (
                replace(side, device=SIMULATED, notes_footprints=False) for side in self.pairs[0]
            )
            sides = [baseline, candidate, baseline.control, candidate.control]
            self.runner.few |= dict.fromkeys(sides, cases)
            self.pairs += [(baseline, candidate)] * ((baseline, candidate) not in self.pairs)
        return bool(cases)

    def unaccepted(self, baseline: Subject, candidate: Subject, check: str) -> list[Difference]:
        return self._blocking(self._differences(baseline, candidate, check))

    def _differences(self, baseline: Subject, candidate: Subject, check: str) -> list[Difference]:
        before, after = (
            self.runner.results.get(s, {}).get(check, {}) for s in (baseline, candidate)
        )
        return differences(check, before, after)

    def _blocking(self, found: list[Difference]) -> list[Difference]:
        return [d for d in found if self.judge.rule(d).blocking]

    def _run_until_alarmed(self, profile: str | None, *, fail_fast: bool) -> bool:
        hanging = set()
        subjects = [subject for pair in self.pairs for subject in pair]
        with closing(self.runner.stream(subjects, profile)) as jobs:
            for job in jobs:
                for pair in self.pairs:
                    if job.subject in pair and (pair[1], job.check) not in self.confirmed:
                        found = self.unaccepted(*pair, job.check)
                        hanging |= {d.check for d in found if d.now.is_hang}
                        if (found and fail_fast) or len(hanging) >= MOST_HANGS:
                            return True
        return False

    def _confirm_all(self) -> None:
        # A dead worker of the baseline's can both fake and hide a change.
        self.runner.retry_deaths([baseline for baseline, _ in self.pairs])
        for (baseline, candidate), check in product(self.pairs, self.runner.checks):
            self._recheck_excuses(baseline, candidate, check.id)
            if (candidate, check.id) not in self.confirmed and (
                found := self.unaccepted(baseline, candidate, check.id)
            ):
                self.confirmed[candidate, check.id] = self._confirm(baseline, candidate, found[0])

    def _recheck_excuses(self, baseline: Subject, candidate: Subject, check: str) -> None:
        """A crash of the baseline's excuses another of the candidate's only if it happens again."""
        found = self._differences(baseline, candidate, check)
        numbers = {d.number for d in found if d.was.status == d.now.status == "crash"}
        if numbers and not any(d.was.is_death for d in found):  # which has had its second try
            again = self.runner.rerun(baseline, check, sorted(numbers))
            self.runner.results[baseline][check].update(again)

    def _confirm(self, baseline: Subject, candidate: Subject, found: Difference) -> bool:
        """Replay the case in fresh processes, or else its check, for a fault with a memory."""
        before = self.runner.results[baseline][found.check]
        for numbers in ([found.number], sorted(before)):
            if found.was.status != "pass":  # one pass shows that it worked; one failure, little
                before = self.runner.rerun(baseline, found.check, numbers)
            after = self.runner.rerun(candidate, found.check, numbers)
            if self._blocking(differences(found.check, before, after)):
                return True
        return False
