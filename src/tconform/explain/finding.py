"""Explain one failure, with the help of a build that does not have it if there is one."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from tconform.explain import suspects
from tconform.explain.reducing import reproducer
from tconform.explain.words import describe
from tconform.models.traits import traits
from tconform.results import ledger
from tconform.results.diff import differences, is_as_before, seen_after, signature, symptom
from tconform.results.outcomes import ENDING, CaseResult, Outcome
from tconform.results.schema import SIGNATURE, Contrast, Difference, Explanation, Function, Suspect
from tconform.results.wording import broken_promise, said
from tconform.running.cases import Cases, as_json
from tconform.running.catalog import imported
from tconform.running.client import Worker
from tconform.running.protocol import Observed
from tconform.support.profiles import SIMULATED, WITH_ACCELERATE
from tconform.testing import sampling
from tconform.testing.checks import Check

SHRINK_ATTEMPTS = 70


@dataclass
class Investigation:
    found: Difference
    cases: Cases
    bad: Worker
    good: Worker | None
    issue: str | None = None  # with no good build, this keeps shrinking from another known issue

    def needed_traits(self) -> frozenset[str]:
        return traits(self._case(self._shrunk[0]))

    @cached_property
    def _shrunk(self) -> tuple[str, str]:
        """Return the simplest case found that shows the failure, and the comparison that fails."""
        found = self.found
        comparisons: dict[str, str] = {}

        def shows(choices: str) -> bool:
            if comparison := self._comparison_showing(choices):
                comparisons[choices] = comparison
            return choices in comparisons

        original = self.cases.nth(found.check, found.number).choices
        attempts = 0 if found.now.is_hang else SHRINK_ATTEMPTS
        text = sampling.shrink(self._check, original, shows, attempts)
        return text, comparisons.get(text, found.comparison)

    def explain(self) -> Explanation:
        found, (text, comparison) = self.found, self._shrunk
        case = self._case(text)
        on_good = self.good.observe(found.check, text, comparison) if self.good else None
        on_bad = (
            Observed(CaseResult([], found.now))
            if found.now.is_hang
            else self.bad.observe(found.check, text, comparison, _complaint(on_good, comparison))
        )
        failure, words = self._outcome(on_bad.result, comparison), describe(case)
        if on_good and found.kind == "differs":
            failure = self._differing(on_good.result, on_bad.result).get(comparison, found.now)
        # A build that lacks the feature or died has not got as far as writing the script. Where
        # two builds differ, the script expects the values of the good one.
        bad_cannot = failure.status == "unsupported" or found.kind == "differs" or not on_bad.script
        scripts = [(on_good if on_good and bad_cannot else on_bad).script]
        if failure.status == "wrong" and on_bad.has_reference:
            own = self.bad.observe(found.check, text, comparison, is_own_truth=True)
            scripts[:0] = [own.script] * (own.result.outcome_of(comparison).status == "wrong")
        # A build that was wrong already, or lacked the feature, need not pass the script.
        witness = self.good if found.was.status in {"pass", "crash"} else None
        listed = self.cases.catalog.checks[found.check]
        script = reproducer(scripts, listed, self.bad, witness, failure)
        return Explanation(
            check=found.check,
            case=as_json(case),
            words=words,
            comparison=comparison,
            failure=failure,
            contrast=_contrast(on_bad, comparison),
            departure=_departure(on_bad, on_good, failure),
            reproducer=script and self._heading(failure, witness) + script,
            suspects=self._suspects(text, comparison, on_good, on_bad)
            # Of a new feature all the code is new, and of a removed one all is gone.
            if on_good and found.kind != "added" and failure.reason != "lacked"
            else [],
        )

    @property
    def _check(self) -> Check:
        return imported(self.cases.catalog.checks[self.found.check])

    def _case(self, choices: str) -> object:
        return sampling.case_of(sampling.replay(self._check, choices))

    def _differing(self, before: CaseResult, after: CaseResult) -> dict[str, Outcome]:
        found = differences(self.found.check, {0: before}, {0: after})
        return {d.comparison: d.now for d in found if d.kind == "differs"}

    def _outcome(self, result: CaseResult, comparison: str) -> Outcome:
        return seen_after(self.found.was, result.outcome_of(comparison))

    def _comparison_showing(self, case: str) -> str | None:
        """Find a comparison that fails as the finding does, and does as before on the good build.

        Without the second condition, shrinking would slide to a fault that both builds have.
        """
        found = self.found
        (result,) = self.bad.run(found.check, [case])
        if self.good and found.kind == "differs":
            differing = self._differing(self.good.run(found.check, [case])[0], result).items()
            least = min(found.now.error / 2, 10 * found.now.tolerance)
            return next((name for name, outcome in differing if outcome.error >= least), None)
        outcomes = (seen_after(found.was, outcome) for outcome in result.outcomes)
        alike = [o for o in outcomes if _manner(o) == _manner(found.now)]
        if found.now.status == "wrong":  # and not barely so, which a reproducer might miss
            least = min(found.now.error / 2, 10 * found.now.tolerance)
            alike = [
                o
                for o in alike
                if _shape(o.comparison) == _shape(found.comparison) and o.error >= least
            ]
        if self.issue:
            where = (self.bad.subject.build.version, found.check, traits(self._case(case)))
            issues = ((outcome, ledger.explanation(*where, outcome)) for outcome in alike)
            alike = [outcome for outcome, issue in issues if issue and issue.title == self.issue]
        if not alike or not self.good:
            return alike[0].comparison if alike else None
        (before,) = self.good.run(found.check, [case])
        reached = {outcome.comparison for outcome in result.comparisons}
        for outcome in alike:
            # A crash stands for the first comparison that it kept from being made.
            missed = [o.comparison for o in before.comparisons if o.comparison not in reached]
            names = [*missed, ENDING] if outcome.comparison == ENDING else [outcome.comparison]
            for name in names[: len(missed) or 1]:
                was = self._outcome(before, name)
                if not is_as_before(was, outcome) and signature(was) == signature(found.was):
                    return name
        return None

    def _suspects(
        self, case: str, comparison: str, on_good: Observed, on_bad: Observed
    ) -> list[Suspect]:
        assert self.good
        was, now = (self._outcome(side.result, comparison) for side in (on_good, on_bad))

        def transplant(function: Function, code: str) -> Outcome:
            if now.is_hang:  # every try that fails would take the whole time limit
                return Outcome(ENDING, "error")
            (result,) = self.bad.run(self.found.check, [case], [(function, code)])
            return self._outcome(result, comparison)

        self.bad.renew()
        packages = (self.good.subject.build.package, self.bad.subject.build.package)
        ranked = suspects.rank(packages, (on_good, on_bad), was, now, transplant)
        self.bad.renew()  # old code may have left its results in the subject's own caches
        return ranked

    def _heading(self, failure: Outcome, witness: Worker | None) -> str:
        subject = self.bad.subject
        build, whose = subject.build.name, "the plug-in" if subject.plugin else "it"
        what = f"{whose} {broken_promise(self.found.check)}."
        lines = [f"On transformers {build}: {what if failure.status == 'wrong' else said(failure)}"]
        more = ", and accelerate" * (self._check.needs in WITH_ACCELERATE)
        more += ", and a GPU or else tconform" * (subject.device == SIMULATED)
        more += ", and the plug-in" * bool(subject.plugin)
        passes = f", and passed on {witness.subject.build.name}" if witness else ""
        ran = "It was not run." if failure.is_hang else f"It failed on {build}{passes}."
        lines.append(f"This needs only torch and transformers{more}. {ran}")
        wrapped = (part for line in lines for part in textwrap.wrap(line, 96))
        comments = "".join(f"# {_printable(part)}\n" for part in wrapped)
        return f"# {SIGNATURE}, from {self.found.check}\n{comments}"


def _manner(outcome: Outcome) -> tuple[str, ...]:
    """Say how it fails, closely enough that shrinking cannot slide to another crash."""
    if outcome.status == "unsupported":
        return (outcome.detail,)
    is_raised = outcome.status == "crash" and not outcome.is_death
    return (outcome.raised_in, symptom(outcome)) if is_raised else (signature(outcome),)


def _complaint(on_good: Observed | None, comparison: str) -> str:
    """Return the first words of the good build's exception, if it raises one of its own."""
    outcome = on_good and on_good.result.outcome_of(comparison)
    return " ".join(outcome.detail.split()[1:6]) if outcome and outcome.status == "crash" else ""


def _contrast(observed: Observed, comparison: str) -> Contrast | None:
    """Where a comparison covers one position only, plot it beside those of the other steps."""
    contrast = observed.contrast
    if contrast is None or len(contrast.errors) > 1:
        return contrast
    alike = [o for o in observed.result.comparisons if _shape(o.comparison) == _shape(comparison)]
    return replace(contrast, axis="step", errors=list(enumerate(o.error for o in alike)))


def _departure(on_bad: Observed, on_good: Observed | None, failure: Outcome) -> str:
    """Say where things first go wrong, leaving out what goes wrong on the good build as well."""
    shared = set(on_good.departures) if on_good else set()
    if first := next((d for d in on_bad.departures if d not in shared), None):
        token = f"position {first.position} of row {first.row}, in pass {first.call}"
        return f"The first wrong value is {first.tensor}, at {token}."
    if not on_bad.has_reference or failure.status not in {"wrong", "crash"}:
        return ""
    if failure.status == "crash":
        return "All layers that ran before the exception were right."
    return "No layer that the reference knows is wrong."


def _shape(comparison: str) -> str:
    """Return a comparison's name without what shrinking may change: its numbers and its phase."""
    return re.sub(r"\d+(, [a-z ]+(?=:))?", "", comparison)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
