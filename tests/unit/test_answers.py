"""From a plug-in's failures on each release to the answer for its owner."""

from msgspec.structs import replace
from sample_results import sample

from tconform.results.blame import own_failures
from tconform.results.outcomes import ENDING, CaseResult, Outcome
from tconform.results.plugin_answer import answer
from tconform.results.schema import CheckResult
from tconform.results.standing import Finding, Standing

CHECK = "cache/any_split_equals_one_pass[llama-eager-default]"
PLAIN = {("forward/logits_equal_the_reference[llama-eager]", 0)}


def crash(message, place=""):
    return Outcome(ENDING, "crash", detail=message, raised_in=place, named=message.split(":")[0])


def answered(*standings):
    return answer(list(standings), {s.name: s.name for s in standings}, [], None, [])


def test_only_the_same_error_is_on_every_release():
    old, new = (
        Standing(name, [Finding(CHECK, crash(message))], PLAIN)
        for name, message in [("1", "KeyError: 'layer'"), ("2", "TypeError: no cache_position")]
    )
    assert answered(old, new).everywhere == []
    assert answered(old, Standing("2", old.findings, PLAIN)).everywhere == [
        "crashes: KeyError: 'layer'"
    ]


def test_a_case_that_passes_on_one_release_is_no_exception():
    padded = frozenset({"padded batches"})
    works = Standing("1", [], {(CHECK, 0)})
    fails = Standing("2", [Finding(CHECK, crash("KeyError: 1"), padded)], PLAIN)
    found = answered(works, fails)
    assert (found.exceptions, found.passed, found.spans[1].fails) == ({}, ["1"], True)


def test_a_release_on_which_nothing_passed_is_undecided():
    found = answered(Standing("1", [], set()))
    assert (found.passed, found.spans[0].cause.split(",")[0]) == ([], "undecided")


def test_another_exception_of_the_same_type_is_the_plug_ins_own():
    def check(ending):
        cases = {0: CaseResult([], ending)}
        return CheckResult(id=CHECK, family="llama", status="crash", cases=cases, digests={})

    stock = crash("TypeError: sequence_bias is no dict", "logits_process.py:check")
    own = crash("TypeError: got 'padding_mask'", "modeling_llama.py:forward")
    assert list(own_failures(check(own), check(stock))) == [(0, own)]
    assert list(own_failures(check(replace(stock, raised_in="fork.py:f")), check(stock))) == []


def test_what_fails_on_every_release_is_not_right():
    findings = [Finding(CHECK, Outcome("logits", "wrong", 1.0))]
    (span,) = answered(Standing("1", findings, PLAIN), Standing("2", findings, PLAIN)).spans
    assert (span.fails, span.cause.startswith("silently wrong")) == (True, True)


def test_a_feature_of_every_passing_case_is_no_exception():
    passed = CaseResult([Outcome("logits", "pass")])
    features = {0: ["grouped heads"], 1: ["grouped heads", "padded batches"]}
    cases = {0: passed, 1: passed}
    stock = CheckResult(id=CHECK, family="llama", status="pass", cases=cases, digests={})
    cases = {0: passed, 1: CaseResult([], crash("KeyError: 1"))}
    own = replace(stock, cases=cases, features=features, blame="plugin")
    sides = (replace(sample(2).subjects[0], checks=[check]) for check in (own, stock))
    assert answered(Standing.of(*sides)).spans[0].cause == "right, except with padded batches"
