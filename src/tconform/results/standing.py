"""How a plug-in, or a user's script, fares on one build."""

from dataclasses import dataclass

from tconform.models.families import FAMILIES
from tconform.results.blame import own_failures
from tconform.results.check_id import parse_id
from tconform.results.diff import symptom
from tconform.results.outcomes import CaseResult, Outcome
from tconform.results.schema import SubjectResult
from tconform.results.wording import broken_promise

# The more basic a check, the likelier that its failure is the root of the others.
BASIC_FIRST = ("forward/", "mask/", "rope/", "cache/", "generate/", "training/", "checkpoint/")
CAUSALITY = "mask/no_token_sees_the_future"  # which says more than that logits are wrong
SCRIPT = "script"  # the suite of the one check that stands for a user's script


@dataclass(frozen=True)
class Finding:
    check: str
    failure: Outcome
    features: frozenset[str] = frozenset()  # of its case
    number: int = 0

    @property
    def kind(self) -> str:
        """Say how it fails, in words that stay the same from one release to the next."""
        return "silently wrong" if self.failure.status == "wrong" else symptom(self.failure)

    @property
    def way(self) -> tuple[str, str]:
        return parse_id(self.check).invariant, self.kind

    @property
    def words(self) -> str:
        check, failure = parse_id(self.check), self.failure
        if failure.status == "inert":
            return f"inert{' under sdpa' * ('sdpa' in check.parameters)}: {failure.detail}"
        if check.suite == SCRIPT:
            return f"fails: {failure.detail}"
        using = f" with {' and '.join(sorted(self.features))}" * bool(self.features)
        if failure.status == "wrong":
            return f"silently wrong{using}: it {broken_promise(self.check)}"
        return f"crashes{using}: {failure.detail}"

    @property
    def rank(self) -> tuple[bool, bool, int, int]:
        """Put first what needs the least."""
        suite = next((n for n, name in enumerate(BASIC_FIRST) if self.check.startswith(name)), 9)
        is_wrong = self.failure.status == "wrong"
        is_telling = is_wrong and self.check.startswith(CAUSALITY)
        return is_wrong, not is_telling, len(self.features), suite


@dataclass
class Standing:
    name: str
    findings: list[Finding]  # its own, which stock transformers does not share
    passes: set[tuple[str, int]]  # each case in which all comparisons passed
    masked: int = 0  # checks in which it fails only where stock does too
    only_agrees_with_itself: bool = False  # no pass was judged by the reference or by stock

    @property
    def is_ever_right(self) -> bool:
        return bool(self.passes) and not self.only_agrees_with_itself

    @classmethod
    def of(cls, subject: SubjectResult, control: SubjectResult) -> "Standing":
        stock = {check.id: check for check in control.checks}
        passes = {
            (check.id, number): check.family in FAMILIES or _has_recorded_numbers(case)
            for check in subject.checks
            for number, case in check.cases.items()
            if case.status == "pass"
            if any(o.status == "pass" and not o.is_aside for o in case.comparisons)
        }
        features = {
            (check.id, number): frozenset(check.features.get(number, ()))
            for check in subject.checks
            for number in check.cases
        }
        # What every passing case has too, as all do with one --config, explains no failure.
        shared = [features[case] for case in passes or features]
        harmless = frozenset.intersection(*shared) if shared else frozenset()
        findings = [
            Finding(check.id, failure, features[check.id, number] - harmless, number)
            for check in subject.checks
            if check.blame == "plugin"
            for number, failure in own_failures(check, stock[check.id])
        ]
        masked = sum(check.blame == "upstream" for check in subject.checks)
        findings.sort(key=lambda finding: finding.rank)
        return cls(subject.name, findings, set(passes), masked, not any(passes.values()))


def _has_recorded_numbers(case: CaseResult) -> bool:
    return any(outcome.recorded and outcome.recorded.numbers for outcome in case.comparisons)
