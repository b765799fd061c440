"""Put each failure under a plug-in down to the plug-in or to upstream, by the stock control."""

from collections.abc import Iterator

from msgspec.structs import replace

from tconform.models.families import FAMILIES
from tconform.results.diff import signature, symptom
from tconform.results.outcomes import CaseResult, Outcome, worst
from tconform.results.schema import CheckResult, SubjectResult


def assign(subject: SubjectResult, control: SubjectResult) -> None:
    stock = {check.id: check for check in control.checks}
    for check in subject.checks:
        if check.id in stock and check.family not in FAMILIES:
            _judge_by_stock(check, stock[check.id])
        if check.id in stock and any(case.failures for case in check.cases.values()):
            own = {
                (number, failure.comparison)
                for number, failure in own_failures(check, stock[check.id])
            }
            check.blame = "plugin" if own else "upstream"
            upstream = {
                t: [pair for pair in found if pair not in own] for t, found in check.issues.items()
            }
            check.issues = {title: found for title, found in upstream.items() if found}
    subject.stale_issues = []  # a plug-in may well avoid an upstream fault


def _judge_by_stock(check: CheckResult, stock: CheckResult) -> None:
    """With no reference, stock says what the plug-in must give and offer."""

    def judged(outcome: Outcome, control: Outcome) -> Outcome:
        if control.recorded and control.recorded.numbers and outcome.differs_from(control):
            assert outcome.recorded
            distance = outcome.recorded.distance(control.recorded)
            return replace(
                outcome, status="wrong", error=distance, detail="is not what stock gives"
            )
        if outcome.named == "default cache" and control.status == "pass":
            return replace(outcome, status="wrong", error=1.0, detail="returns no cache")
        return outcome

    for number in check.cases.keys() & stock.cases.keys():
        *comparisons, ending = (
            judged(outcome, stock.cases[number].outcome_of(outcome.comparison))
            for outcome in check.cases[number].outcomes
        )
        check.cases[number] = CaseResult(comparisons, ending)
    check.status = worst(case.status for case in check.cases.values())


def own_failures(check: CheckResult, stock: CheckResult) -> Iterator[tuple[int, Outcome]]:
    for number, case in check.cases.items():
        for failure in case.failures:
            if number in stock.cases and not _shared(failure, stock.cases[number]):
                yield number, failure


def _shared(failure: Outcome, stock: CaseResult) -> bool:
    if failure.status == "wrong":
        # Where stock crashes, a wrong answer cannot be told from the fault behind the crash.
        return stock.outcome_of(failure.comparison).status in {"wrong", "crash"}
    theirs = stock.ending
    is_alike = failure.raised_in == theirs.raised_in or symptom(failure) == symptom(theirs)
    return failure.status == "crash" and signature(failure) == signature(theirs) and is_alike
