"""Cases are data: the same for everyone, and whole after a trip to a worker."""

import subprocess
import sys

import pytest
from hypothesis import given

from tconform.models.config import config_for
from tconform.models.families import FAMILIES, model_type
from tconform.models.reading import read
from tconform.models.traits import traits
from tconform.reference import rope
from tconform.results.check_id import CheckId, parse_id
from tconform.running import catalog
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.support.profiles import runs_in
from tconform.testing import each, plain_passes, sampling
from tconform.testing.checks import checks_of
from tconform.testing.loading import built_in_checks

SPLIT = "cache/any_split_equals_one_pass[mistral-eager-dynamic]"


@pytest.mark.parametrize("seed", range(12))
def test_a_config_reads_back_as_the_model_that_it_was_written_from(seed):
    for check in Catalog().checks.values():
        if "loads_right" in check.id:
            model = sampling.draw(built_in_checks()[check.id], seed, 0)[1]["case"].model
            again = read(config_for(model) | {"model_type": model_type(model.family)})
            assert again.spans == model.spans
            assert rope.frequencies(again, 9).tolist() == rope.frequencies(model, 9).tolist()
            assert (again.tied, again.qkv_bias, again.activation) == (
                model.tied,
                model.qkv_bias,
                model.activation,
            )


def test_every_case_is_drawn_again_from_its_choices():
    checks = built_in_checks()
    for name in Catalog().checks:
        assert str(parse_id(name)) == name == name.lower()
        for number in range(3):
            choices, case = sampling.draw(checks[name], 7, number)
            assert sampling.replay(checks[name], choices) == case


def test_a_case_depends_on_its_seed_and_number_alone():
    def drawn(seed, numbers):
        return Cases(Catalog(), seed).drawn(SPLIT, numbers)

    assert drawn(3, [4, 5]) == drawn(3, range(6))[4:] != drawn(4, [4, 5])


def test_constants_of_imported_modules_do_not_reach_the_cases(tmp_path):
    (tmp_path / "numbers_of_mine.py").write_text(f"ALL = {tuple(range(-5, 1000))}")
    program = (
        "import numbers_of_mine\nfrom tconform.testing import loading, sampling\n"
        f"check = loading.built_in_checks()[{SPLIT!r}]\n"
        "for n in range(20): print(sampling.draw(check, 0, n)[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == Cases(Catalog(), 0).choices(SPLIT, range(20))


def test_shrinking_keeps_the_condition_and_drops_the_rest():
    check = built_in_checks()[SPLIT]

    def is_padded(choices):
        return "padded" in traits(sampling.replay(check, choices)["case"])

    drawn = next(filter(is_padded, (sampling.draw(check, 0, n)[0] for n in range(50))))
    choices = sampling.shrink(check, drawn, is_padded, attempts=400)
    small = sampling.replay(check, choices)["case"]
    assert is_padded(choices)
    assert (small.model.layers, small.prompt.batch, small.prompt.length) == (1, 1, 2)


def test_a_family_is_part_of_an_id_and_not_of_its_text():
    check = parse_id(str(CheckId("mask", "a", "xlm-roberta", ("eager",))))
    assert (check.is_of("xlm-roberta"), check.is_of("xlm"), check.parameters) == (
        True,
        False,
        ("eager",),
    )


def test_adding_or_changing_a_family_keeps_the_others_results(monkeypatch):
    before = {name: check.key for name, check in Catalog().checks.items()}
    monkeypatch.setitem(catalog.FAMILIES, "qwen9", FAMILIES["qwen3"])
    monkeypatch.setitem(catalog.FAMILIES, "qwen3", FAMILIES["qwen2"])
    changed = {c.family for name, c in Catalog().checks.items() if c.key != before[name]}
    assert changed == {"qwen3"}


def test_only_a_declared_need_keeps_a_check_off_the_cpu():
    @each(family=["llama"])
    @given(case=plain_passes())
    def test_memory_efficient_offloading(subject, case): ...

    (check,) = checks_of("mine", test_memory_efficient_offloading)
    assert runs_in(check.needs, "quick", "cpu")
    assert not runs_in(
        built_in_checks()["kernels/offloading_changes_nothing[opt-offloaded]"].needs, "deep", "cpu"
    )
