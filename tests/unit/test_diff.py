"""From two subjects' outcomes to changes, and from a line of builds to a turn."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tconform.results.blocking import is_harmful
from tconform.results.diff import differences
from tconform.results.migration import with_reasons
from tconform.results.outcomes import ENDING, CaseResult, Outcome, Recorded
from tconform.workflows.search import Judged, first_turn


def case(ending="pass", detail="", **comparisons):
    errors = {"pass": 1e-6, "wrong": 0.5}
    outcomes = [Outcome(name, s, errors.get(s, 0), 1e-4) for name, s in comparisons.items()]
    return with_reasons(CaseResult(outcomes, Outcome(ENDING, ending, detail=detail)))


def changes(before, after):
    found = differences("check", dict(enumerate(before)), dict(enumerate(after)))
    return {(d.kind, is_harmful(d)) for d in found}


REGRESSED, FIXED = ("regressed", True), ("fixed", False)
cases = st.builds(
    lambda ending, statuses: case(ending, **{f"c{n}": s for n, s in enumerate(statuses)}),
    st.sampled_from(["pass", "crash", "unsupported"]),
    st.lists(st.sampled_from(["pass", "wrong", "inert"]), max_size=4),
)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (case(a="wrong", b="pass"), case(a="wrong", b="wrong"), {REGRESSED}),
        (case(a="wrong", b="pass"), case(a="pass", b="wrong"), {FIXED, REGRESSED}),
        (case(a="pass"), case("crash", a="pass"), {REGRESSED}),
        (case(a="wrong"), case("crash"), {("changed", True)}),
        (case("crash"), case(a="pass", b="wrong"), {("changed", True)}),
        (case("crash"), case(a="pass"), {FIXED}),
        (case("crash", "KeyError: x"), case("crash", "TypeError: x"), {("changed", False)}),
        (case("crash", "KeyError: x"), case("crash", "KeyError: y"), set()),
        (case(a="pass"), case("unsupported"), {("removed", True)}),
        (case("unsupported"), case(a="pass"), {("added", False)}),
        (case("unsupported"), case(a="wrong"), {("added", True)}),
        (case("unsupported"), case("crash"), {("added", True)}),
        (
            case("crash", "KeyError: x"),
            case("crash", "WorkerDied: the process left"),
            {("changed", True)},
        ),
        (case(a="pass"), case(detail="refused with ValueError"), {("removed", True)}),
        (case(a="wrong"), case(detail="refused with ValueError"), {FIXED}),
        (case(detail="refused with ValueError"), case(a="wrong"), {REGRESSED}),
        (case(detail="refused with ValueError"), case("unsupported", a="pass"), set()),
        (case(a="pass"), case("error"), set()),
    ],
)
def test_one_case(before, after, expected):
    assert changes([before], [after]) == expected


def test_a_crash_that_became_a_wrong_answer_is_not_fixed_in_the_cases_that_now_pass():
    crashes = [case("crash", "IndexError: x")] * 2
    assert changes(crashes, [case(a="wrong"), case(a="pass")]) == {("changed", True)}


def test_other_values_block_unless_an_invariant_says_that_they_are_a_fix():
    def with_value(number, **comparisons):
        value = Outcome("value", "pass", 0, 1e-4, recorded=Recorded("", (number,)))
        return [CaseResult([value, *case(**comparisons).comparisons])]

    assert changes(with_value(1), with_value(1.00001)) == set()
    assert changes(with_value(1), with_value(1.1)) == {("differs", True)}
    assert changes(with_value(1, a="wrong"), with_value(1.1, a="wrong")) == {("differs", True)}
    assert changes(with_value(1, a="wrong"), with_value(1.1, a="pass")) == {FIXED}


def test_errors_that_grow():
    def with_error(status, error):
        return [CaseResult([Outcome("a", status, error, 1e-4)])]

    assert changes(with_error("pass", 1e-6), with_error("pass", 3e-6)) == set()
    assert changes(with_error("pass", 1e-6), with_error("pass", 9e-5)) == {("drifted", False)}
    assert changes(with_error("pass", 9.9e-5), with_error("wrong", 1.01e-4)) == set()
    assert changes(with_error("wrong", 0.01), with_error("wrong", 0.012)) == {("changed", False)}
    assert changes(with_error("wrong", 0.01), with_error("wrong", 1e9)) == {("changed", True)}


@given(before=cases, after=cases)
def test_whatever_passed_and_no_longer_does_blocks(before, after):
    assert changes([before], [before]) == set()
    passed = [o.comparison for o in before.comparisons if o.status == "pass"]
    if any(after.outcome_of(name).status != "pass" for name in passed):
        assert any(blocking for _, blocking in changes([before], [after]))


@given(
    middle=st.lists(st.sampled_from(["good", "bad", "skip"]), max_size=40), width=st.integers(1, 4)
)
def test_a_turn_has_only_skipped_builds_between_a_good_and_a_bad_one(middle, width):
    line = ["good", *middle, "bad"]
    turn = first_turn(len(line), (Judged("good"), Judged("bad")), lambda n: Judged(line[n]), width)
    assert line[turn.before : turn.after + 1] == [
        "good",
        *["skip"] * (turn.after - turn.before - 1),
        "bad",
    ]


def test_a_search_is_short_and_notices_flips():
    ends = (Judged("good"), Judged("bad"))
    assert len(first_turn(1000, ends, lambda n: ends[n >= 777], 1).answers) <= 12
    assert first_turn(4, ends, lambda n: ends[n == 1], 2).flips == 3


def recording(name, *numbers, tolerance=1e-4, reason=""):
    return Outcome(name, "pass", 0, tolerance, reason=reason, recorded=Recorded("", numbers))


def kinds_between(before, after):
    sides = ({0: CaseResult(list(outcomes))} for outcomes in (before, after))
    return [found.kind for found in differences("s/i[llama]", *sides)]


def test_only_the_earlier_builds_noise_excuses_another_value():
    assert kinds_between([recording("x", 1, tolerance=1)], [recording("x", 1.5)]) == []
    assert kinds_between([recording("x", 1)], [recording("x", 1.5, tolerance=1)]) == ["differs"]


def test_other_sampled_tokens_excuse_what_follows_from_them_alone():
    def sampled(first, tokens, later):
        seeded = [recording(n, x, reason="seeded") for n, x in [("tokens", tokens), ("z", later)]]
        return [recording("first scores", first), *seeded]

    assert kinds_between(sampled(1, 1, 1), sampled(1, 2, 2)) == ["drifted"]
    assert kinds_between(sampled(1, 1, 1), sampled(1, 1, 2)) == ["differs"]
    assert kinds_between(sampled(1, 1, 1), sampled(2, 2, 2)) == ["differs", "drifted"]


def test_a_near_tie_on_one_side_is_no_change():
    tie = CaseResult([], Outcome(ENDING, "unsupported", reason="near tie"))
    assert differences("s/i[llama]", {0: CaseResult([Outcome("x", "pass")])}, {0: tie}) == []
