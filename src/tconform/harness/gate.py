"""The gate: does a candidate break anything that its baseline gets right?"""

from contextlib import closing
from dataclasses import dataclass, field
from itertools import product

from packaging.version import InvalidVersion, Version

from tconform.errors import Unusable, presentable
from tconform.harness import accept
from tconform.harness.builds import Build
from tconform.harness.catalog import Listed, listed_checks
from tconform.harness.changes import changed_files
from tconform.harness.diff import differences
from tconform.harness.index import Index
from tconform.harness.overlays import is_installed
from tconform.harness.process import Subject
from tconform.harness.specs import Installed, Release, Spec
from tconform.harness.survey import Survey
from tconform.harness.tally import subject_result, trouble, why_nothing_is_proved
from tconform.results import Difference

# After this many checks have hung, the verdict is clear and waiting for the rest tells nothing.
MOST_HANGS = 2
# The checks that most likely run a changed file, by a word in its path.
HINTS = {
    "generation/": ("generate/", "sink"),
    "cache_utils": ("cache/",),
    "rope": ("rope/",),
    "mask": ("mask/", "cache/any"),
    "sdpa": ("sdpa",),
    "loss": ("training/",),
    "modeling_layers": ("training/",),
    "modeling_utils": ("checkpoint/", "training/"),
    "config": ("checkpoint/",),
    "loading": ("checkpoint/",),
}


def default_baseline(spec: Spec, candidate: Build, index: Index) -> Release:
    """Return the release that a tree was edited from, or else the newest older one."""
    try:
        version = Version(Version(candidate.version).public)
    except InvalidVersion:
        raise Unusable(f"{candidate.name} states no version; pass --baseline") from None
    edited = not isinstance(spec, Release | Installed)
    if edited and (is_installed(version, index) or version in index.known):
        return Release(version)
    if older := [release for release in index.releases if release < version]:
        return Release(older[-1])
    raise Unusable(f"no supported release is older than {version}; pass --baseline")


def likeliest_first(checks: list[Listed], baseline: Build, candidate: Build) -> list[Listed]:
    """Order the checks by how likely they run changed code. None is left out."""
    families, changed = {check.family for check in checks}, changed_files(baseline, candidate)
    hints = HINTS | {f"models/{family}/": (f"[{family}",) for family in families}
    words = {w for file in changed for part, found in hints.items() if part in file for w in found}
    return sorted(checks, key=lambda check: -sum(word in check.id for word in words))


@dataclass
class Gate:
    survey: Survey
    pairs: list[tuple[Subject, Subject]]  # baseline and candidate, for each device and dtype
    accepted: list[accept.Entry]
    # For each candidate and check with a blocking change: whether a fresh process showed it too.
    confirmed: dict[tuple[Subject, str], bool] = field(default_factory=dict)
    stopped_early: bool = False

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
            [subject_result(self.survey, s) for s in side] for side in zip(*self.pairs, strict=True)
        )
        if problem := trouble(before) or why_nothing_is_proved(after):
            return problem
        ran = [case for s in after for check in s.checks for case in check.cases.values()]
        if self.pairs[0][1].plugin and not any(case.status == "pass" for case in ran):
            return "the plug-in passes no case on either side"
        if not any(o.status == "pass" and not o.is_aside for c in ran for o in c.comparisons):
            return f"{after[0].name} passes no comparison"
        for _, check in self.confirmed:
            return f"{check} failed once but not in a fresh process; run again with --fresh"
        for baseline, candidate in self.pairs:
            old, new = (self.survey.results[subject] for subject in (baseline, candidate))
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
        reached = set[str]().union(*(self.survey.reached.get(s, ()) for _, s in self.pairs))
        return [presentable(f) for f in changed_files(baseline, candidate) if f not in reached]

    def stale_entries(self) -> list[accept.Entry]:
        """List the accepted entries that cover nothing, although all that they name was run."""
        if self.stopped_early or self.survey.problems:
            return []
        checks = [check.id for check in self.survey.checks]
        found = [d for pair in self.pairs for c in checks for d in self._differences(*pair, c)]
        left_out = listed_checks().keys() - checks
        return [
            entry
            for entry in self.accepted
            if not any(d.blocking and entry.covers(d) for d in found)
            and not any(map(entry.names, left_out))
        ]

    def run(self, *, fail_fast: bool) -> None:
        # Most faults show in the first cases of some check, so look at all of those first.
        for profile in dict.fromkeys(["quick", self.survey.profile] if fail_fast else [None]):
            while self._run_until_alarmed(profile, fail_fast=fail_fast):
                self._confirm_all()
                if self.blocks:
                    self.stopped_early = True
                    return
        self._confirm_all()

    def unaccepted(self, baseline: Subject, candidate: Subject, check: str) -> list[Difference]:
        return self._blocking(self._differences(baseline, candidate, check))

    def _differences(self, baseline: Subject, candidate: Subject, check: str) -> list[Difference]:
        before, after = (
            self.survey.results.get(s, {}).get(check, {}) for s in (baseline, candidate)
        )
        return differences(check, before, after)

    def _blocking(self, found: list[Difference]) -> list[Difference]:
        return [d for d in found if d.blocking and not accept.reason_for(self.accepted, d)]

    def _run_until_alarmed(self, profile: str | None, *, fail_fast: bool) -> bool:
        hanging = set()
        subjects = [subject for pair in self.pairs for subject in pair]
        with closing(self.survey.stream(subjects, profile)) as jobs:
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
        self.survey.retry_deaths([baseline for baseline, _ in self.pairs])
        for (baseline, candidate), check in product(self.pairs, self.survey.checks):
            if (candidate, check.id) not in self.confirmed and (
                found := self.unaccepted(baseline, candidate, check.id)
            ):
                self.confirmed[candidate, check.id] = self._confirm(baseline, candidate, found[0])

    def _confirm(self, baseline: Subject, candidate: Subject, found: Difference) -> bool:
        """Replay the case in fresh processes, or else its check, for a fault with a memory."""
        before = self.survey.results[baseline][found.check]
        for numbers in ([found.number], sorted(before)):
            if found.was.status != "pass":  # one pass shows that it worked; one failure, little
                before = self.survey.rerun(baseline, found.check, numbers)
            after = self.survey.rerun(candidate, found.check, numbers)
            if self._blocking(differences(found.check, before, after)):
                return True
        return False
