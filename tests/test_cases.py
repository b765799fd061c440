"""Cases are data: the same for everyone, and whole after a trip through JSON."""

import subprocess
import sys

import pytest
from hypothesis import given

from tconform.cases import encoding
from tconform.cases.passes import plain_passes
from tconform.checking import sampling
from tconform.checking.checks import all_checks, checks_of, each
from tconform.harness.catalog import Cases, listed_checks
from tconform.model.config import config_for
from tconform.model.families import model_type
from tconform.model.reading import read
from tconform.model.traits import traits
from tconform.profiles import runs_in
from tconform.reference import rope

SPLIT = "cache/any_split_equals_one_pass[mistral-eager-dynamic]"


@pytest.mark.parametrize("seed", range(12))
def test_a_config_reads_back_as_the_model_that_it_was_written_from(seed):
    for check in listed_checks().values():
        if "loads_right" in check.id:
            model = sampling.draw(all_checks()[check.id], seed, 0).model
            again = read(config_for(model) | {"model_type": model_type(model.family)})
            assert again.spans == model.spans
            assert rope.frequencies(again, 9).tolist() == rope.frequencies(model, 9).tolist()
            assert (again.tied, again.qkv_bias, again.activation) == (
                model.tied,
                model.qkv_bias,
                model.activation,
            )


def test_every_check_draws_cases_that_survive_json():
    for check in listed_checks():
        assert check == check.lower()
        for number in range(3):
            case = sampling.draw(all_checks()[check], 7, number)
            assert encoding.from_json(encoding.to_json(case)) == case


def test_a_smaller_profile_is_a_prefix_and_seeds_differ():
    assert Cases(3).first(SPLIT, 2) == Cases(3).first(SPLIT, 6)[:2] != Cases(4).first(SPLIT, 2)


def test_constants_of_imported_modules_do_not_reach_the_cases(tmp_path):
    (tmp_path / "numbers_of_mine.py").write_text(f"ALL = {tuple(range(-5, 1000))}")
    program = (
        "import numbers_of_mine\nfrom tconform.cases import encoding\n"
        "from tconform.checking import checks, sampling\n"
        f"check = checks.all_checks()[{SPLIT!r}]\n"
        "for n in range(20): print(encoding.to_json(sampling.draw(check, 0, n)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == [drawn.json for drawn in Cases(0).first(SPLIT, 20)]


def test_shrinking_keeps_the_condition_and_drops_the_rest():
    check = all_checks()[SPLIT]

    def is_padded(case):
        return "padded" in traits(case)

    number = next(n for n in range(50) if is_padded(sampling.draw(check, 0, n)))
    small = sampling.shrink(check, 0, number, is_padded, attempts=400)
    assert is_padded(small)
    assert (small.model.layers, small.prompt.batch, small.prompt.length) == (1, 1, 2)


def test_only_a_declared_need_keeps_a_check_off_the_cpu():
    @each(family=["llama"])
    @given(case=plain_passes())
    def test_memory_efficient_offloading(subject, case): ...

    (check,) = checks_of("mine", test_memory_efficient_offloading)
    assert runs_in(check.needs, "quick", "cpu")
    assert not runs_in(
        all_checks()["kernels/offloading_changes_nothing[opt-offloaded]"].needs, "deep", "cpu"
    )
