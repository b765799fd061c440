"""How one case's outcomes come about."""

import math
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tconform.testing import Unsupported, assert_unchanged, call, may_refuse
from tconform.testing.compare import assert_conforms, assert_equal
from tconform.testing.run import new_record, run_case
from tconform.testing.script import Script
from tconform.worker.observing import reproducer


def run(invariant):
    return run_case(invariant, new_record("cpu", "float32"))


def given_by_subject(*values):
    return call(torch.tensor, list(values))


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        ([1.00001], [1.0], "pass"),
        ([1.001], [1.0], "wrong"),
        ([math.nan], [1.0], "wrong"),
        ([math.nan], [math.nan], "wrong"),
        ([-math.inf, 1.0], [-math.inf, 1.0], "pass"),
        ([-math.inf, 2.0], [-math.inf, 1.0], "wrong"),
        ([-1e30], [-math.inf], "wrong"),
        ([1.0], [1.0, 1.0], "wrong"),  # shapes never broadcast
    ],
)
def test_numbers(actual, expected, status):
    result = run(lambda: assert_conforms("x", given_by_subject(*actual), torch.tensor(expected)))
    assert result.status == status


def test_a_default_dtype_that_one_case_left_does_not_reach_the_next():
    run(lambda: call(torch.set_default_dtype, torch.bfloat16))
    result = run(lambda: assert_conforms("x", given_by_subject(1.001), torch.tensor([1.0])))
    assert result.status == "wrong"  # bfloat16 would round the difference away


def test_a_mismatch_does_not_stop_the_case():
    def invariant():
        assert_equal("first", given_by_subject(1), [2])
        assert_equal("second", given_by_subject(1), [1])

    assert [(o.comparison, o.status) for o in run(invariant).comparisons] == [
        ("first", "wrong"),
        ("second", "pass"),
    ]


def test_whose_exception_it_is():
    def lacks():
        raise Unsupported("no")

    assert run(lambda: call(int, "x")).status == "crash"
    assert run(lambda: call(exit, 0)).status == "crash"
    assert run(lambda: int("x")).status == "error"
    assert run(lacks).status == "unsupported"


def test_confirming_the_set_up_makes_no_pass():
    def invariant():
        assert_equal("sdpa attention took effect", given_by_subject(1), [1], reason="set-up")
        raise Unsupported("no such cache")

    assert run(invariant).status == "unsupported"


def test_a_full_disk_or_memory_is_no_verdict_on_the_subject():
    assert run(lambda: call(Path("/dev/full").write_bytes, b"x")).status == "error"
    assert run(lambda: call(torch.save, torch.ones(9999), "/dev/full")).status == "error"
    assert run(lambda: call(torch.empty, 2**58)).status == "error"


@given(size=st.integers(1, 3000), data=st.data())
def test_one_bad_number_anywhere_is_wrong(size, data):
    expected, actual = torch.ones(size, dtype=torch.float64), torch.ones(size)
    bad = data.draw(st.sampled_from([math.nan, math.inf, -math.inf, 1.001]))
    actual[data.draw(st.integers(0, size - 1))] = bad
    assert run(lambda: assert_conforms("x", call(actual.clone), expected)).status == "wrong"


def test_an_empty_expectation_is_an_error_beside_any_pass():
    def invariant():
        assert_equal("first", given_by_subject(1), [1])
        assert_conforms("second", given_by_subject(), torch.zeros(0))

    assert run(invariant).status == "error"


def test_a_case_that_compares_nothing_is_an_error():
    nowhere = torch.tensor([False])
    assert (
        run(
            lambda: assert_conforms("x", given_by_subject(1.0), torch.ones(1), where=nowhere)
        ).status
        == "error"
    )


@pytest.mark.parametrize(("saying", "status"), [("invalid literal", "pass"), ("too long", "crash")])
def test_only_a_listed_refusal_is_one(saying, status):
    def invariant():
        with may_refuse(ValueError, saying=(saying,)):
            call(int, "x")

    assert run(invariant).status == status


def test_tolerance_grows_with_the_error_of_honest_arithmetic():
    tolerance = new_record("cpu", "bfloat16").tolerance
    tolerance.rehearsals.append(lambda _: 0.02)
    assert tolerance.judging(0.01) == 0.03
    assert tolerance.judging(0.1) == pytest.approx(0.16)


@pytest.mark.parametrize(("expected", "fails"), [(3.0, False), (3.1, True)])
def test_a_script_repeats_the_comparison(expected, fails):
    record = new_record("cpu", "float32")
    record.script = Script()
    run_case(
        lambda: assert_conforms(
            "x", call(sum, torch.tensor([[1, 1], [2, 2]]))[:1], torch.tensor([expected])
        ),
        record,
    )
    source = reproducer.source(record.script, "x", "cpu")
    with torch.enable_grad(), pytest.raises(AssertionError) if fails else nullcontext():
        exec(source, {})


@pytest.mark.parametrize(
    ("within", "after", "raised"),
    [("x", "1", SystemExit), ("1" * 9999, "1", ValueError), ("1", "x", ValueError)],
    ids=["a listed refusal", "another message", "after the block"],
)
def test_a_script_excuses_only_what_the_case_does(within, after, raised):
    def invariant():
        with may_refuse(ValueError, saying=("invalid literal",)):
            call(int, within)
        call(int, after)

    record = new_record("cpu", "float32")
    record.script = Script()
    run_case(invariant, record)
    with torch.enable_grad(), pytest.raises(raised):
        exec(reproducer.source(record.script, "", "cpu"), {})


@given(size=st.integers(1, 2000), data=st.data())
def test_a_recorded_tensor_shows_one_changed_number_but_not_rounding(size, data):
    def recorded(values):
        return run(lambda: assert_unchanged("x", call(values.clone))).comparisons[0]

    values = torch.randn(size, generator=torch.Generator().manual_seed(size))
    assert not recorded(values * (1 + 1e-6)).differs_from(recorded(values))
    changed = values.clone()
    changed[data.draw(st.integers(0, size - 1))] += data.draw(st.sampled_from([0.01, math.nan]))
    assert recorded(changed).differs_from(recorded(values))
