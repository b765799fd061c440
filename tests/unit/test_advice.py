"""Advice from the published history."""

import json
import re

import pytest
from msgspec.structs import replace
from packaging.version import Version

from tconform.cli import main
from tconform.results import published
from tconform.results.published import THE_FAMILY, Topic
from tconform.support.paths import FIXTURES
from tconform.workflows.advice import Advisor
from tconform.workflows.relevance import User, facts_of

WINDOW = "Qwen2 ignores its sliding window"
CAST = "also rounds its RoPE frequencies"


@pytest.fixture
def advise(capsys):
    def run(*arguments, code=0):
        assert main(["advise", *map(str, arguments)]) == code
        return "".join(capsys.readouterr())

    return run


def section(text, heading):
    (found,) = (part for part in text.split("\n\n") if part.startswith(heading))
    return found


def entry(text, title):
    return re.search(rf"{title}.*(\n    .*)*", text)[0]


def test_only_a_release_on_which_the_witness_passes_is_advised():
    issue = Topic(name="sdpa_ignores_the_window", timelines={"opt": "..-x?.."})
    history = replace(
        published.load(),
        releases=list("1234567"),
        yanked=["6"],
        issues=[replace(issue, uncured={"opt": ["4"]})],
        lacks=[Topic(name=THE_FAMILY, timelines={"opt": "......."})],
    )
    advisor = Advisor(history, ["opt"], User())
    (fault,) = advisor.faults("4")
    assert advisor.nearest_without(fault, "4") == ["2", "7"]
    assert [advisor.faults_that_go("4", "x", new, ".") for new in "57"] == [[], [fault]]
    assert (advisor.workaround(fault, "4"), "eager" in fault.issue.workaround) == ("", True)


def test_the_faults_of_a_release(advise):
    text = advise("4.48.3")
    assert "Nearest without it: 4.47.1 and 4.49.0" in entry(text, WINDOW)
    assert WINDOW not in advise("4.48.3", "--family", "llama")
    assert advise("v4.48") == text


def test_it_leads_with_the_few_faults_of_ordinary_use(advise):
    text = advise("4.57.6")
    assert text.split("\n\n")[1] == (lead := section(text, "In ordinary use:"))
    assert CAST in lead
    assert 1 <= lead.count("Trigger:") <= 5


def test_an_upgrade(advise):
    text = advise("4.44", "4.57", "--family", "qwen2")
    assert WINDOW in section(text, "Fixes")
    assert CAST in section(text, "Breaks")
    assert not re.search("tuples|to every layer", section(text, "Fixes"))
    assert "SinkCache" in section(text, "Removes")
    text = advise("5.14", "5.15", "--family", "mistral")
    assert "Assisted decoding raises past a sliding window" in section(text, "Breaks")
    assert "crop" not in section(text, "Removes")


def test_an_upgrade_changes_defaults_and_logits(advise):
    text = advise("4.57", "5.27", "--family", "llama,olmo3")
    assert "was torch.float32, is torch.bfloat16 [llama]" in section(text, "Changes defaults")
    assert "gives other logits [olmo3]" in section(text, "Differs")
    assert "not tried on olmo3" in text


def test_a_fault_is_listed_for_just_the_families_that_show_it(advise):
    assert entry(advise("4.40"), "other scores than greedy").splitlines()[0].endswith("; llama]")
    assert "Under sdpa" not in advise("4.38", "--family", "opt")
    assert "NaN in float64" in advise("4.42", "--family", "qwen2")


def test_a_release_that_cannot_run_the_model_is_neither_clean_nor_advised(advise):
    assert advise("4.36", "--family", "qwen2") == "transformers 4.36.2 has no qwen2.\n"
    config = ("--config", FIXTURES / "configs/llama-3.1-8b.json")
    assert "llama3 is refused" in section(advise("4.42", *config), "In ordinary use:")
    advised = re.findall(r"Nearest without it: ([\d.]+)", advise("4.44", *config))
    assert min(map(Version, advised)) >= Version("4.43")


def test_a_config_leaves_out_what_cannot_befall_it(advise, tmp_path):
    file = FIXTURES / "configs/qwen2.5-7b-yarn.json"
    text = advise("4.48.3", "--config", file)
    assert ("YaRN ignores" in text, "LongRoPE uses" in text, WINDOW in text) == (True, False, False)
    windowed = {"use_sliding_window": True, "sliding_window": 4096, "max_window_layers": 0}
    (tmp_path / "config.json").write_text(json.dumps(json.loads(file.read_text()) | windowed))
    assert WINDOW in section(advise("4.48.3", "--config", tmp_path), "In ordinary use:")


def test_the_facts_of_a_config_with_a_block_for_each_kind_of_layer():
    blocks = {"full_attention": {"rope_type": "yarn", "truncate": False, "rope_theta": 5e5}}
    facts = facts_of({"model_type": "olmo3", "rope_parameters": blocks, "sliding_window": 8})
    assert {"rope", "rope:yarn", "truncate:false", "rope_theta:500000", "window"} <= facts
    assert "rope" not in facts_of({"model_type": "x", "rope_parameters": {"rope_type": "default"}})


def test_uses_leave_out_other_features_and_move_up_their_own(advise):
    beams = "Beam search pads"
    assert beams not in advise("4.57", "--uses", "sampling")
    assert beams in section(advise("4.57", "--uses", "beam search"), "In ordinary use:")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["9.1"], "unknown to the history"),
        (["4.44", "4.48.9"], "unknown to the history"),
        (["4.48.0.dev0"], "unknown to the history"),
        (["soon"], "is not a release"),
        (["4.48", "--family", "gemma2"], "gemma2 on 4.48.3 is unknown"),
        (["4.57", "--family", "gtp2"], "and not gtp2"),
        (["4.57", "--uses", "beams"], "knows no feature"),
    ],
)
def test_what_the_history_does_not_know(advise, arguments, complaint):
    assert complaint in advise(*arguments, code=2)
