"""Architectures that have no reference are checked against themselves, and between builds."""

import json

import pytest

GPT2 = "models/gpt2/modeling_gpt2.py"
QUICK = ("--profile", "quick", "--no-explain")


def blocking(run):
    return {cause["kind"] for cause in run.results["causes"] if cause["blocking"]}


def test_maths_that_is_wrong_on_every_path_differs(tconform, new_tree):
    new_tree.edit(GPT2, "GPT2MLP.forward", "self.act(hidden_states)", "self.act(-hidden_states)")
    run = tconform("gate", new_tree.folder, "-k", "same_files or forward/", "--profile", "quick")
    assert (run.code, blocking(run)) == (1, {"differs"})
    assert "gpt2" in run.results["scope"]["families"]
    assert "llama" not in run.results["scope"]["families"]
    assert "GPT2MLP.forward" in run.out


def test_reordered_arithmetic_passes(tconform, new_tree):
    old = "hidden_states = inputs_embeds + position_embeds.to(inputs_embeds.device)"
    new = "hidden_states = (inputs_embeds / 3 + position_embeds.to(inputs_embeds.device) / 3) * 3"
    new_tree.replace(GPT2, old, new)
    run = tconform("gate", new_tree.folder, *QUICK)
    assert (run.code, run.results["scope"]["unchecked"]) == (0, [])


def test_a_model_that_ignores_its_past_is_no_pass(tconform, new_tree):
    new_tree.replace(GPT2, "attn_output + residual", "residual")
    run = tconform("gate", new_tree.folder, "-k", "sensitive", *QUICK)
    assert (run.code, blocking(run)) == (1, {"regressed"})


def test_live_faults_are_found_and_named(tconform):
    selection = ("--family", "bamba,jamba,rwkv,roberta", "-k", "any_split or greedy")
    run = tconform("matrix", "5.27.1", *selection, "--profile", "full", "--no-explain")
    for words in ("positions from 0 again", "forgets its state", "mixes the rows", "RoBERTa's"):
        assert words in " ".join(run.out.split())
    assert "does not explain" not in run.out


def test_a_config_of_any_architecture_says_which_truth_applied(tconform, tmp_path):
    text = {"model_type": "qwen3_moe", "hidden_size": 2048, "num_hidden_layers": 48}
    text |= {"num_attention_heads": 32, "num_key_value_heads": 4, "num_experts": 128}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vlm", "text_config": text}))
    run = tconform("gate", "5.27.1", "--baseline", "5.27.1", "--config", "config.json", *QUICK)
    assert (run.code, run.results["scope"]["families"]) == (0, ["qwen3_moe"])
    assert "its own plain pass" in run.out + run.err


@pytest.mark.parametrize(
    ("family", "complaint"), [("gtp2", "did you mean gpt2?"), ("musicgen", "audio codes")]
)
def test_a_family_that_cannot_be_checked_is_refused(tconform, family, complaint):
    run = tconform("matrix", "5.27.1", "--family", family)
    assert (run.code, complaint in run.err) == (2, True)


def test_a_plugin_for_another_architecture_is_held_to_stock(tconform, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import transformers\n"
        "families = ['gpt2']\n"
        "def load(path, **options):\n"
        "    model = transformers.AutoModelForCausalLM.from_pretrained(path, **options)\n"
        "    model.transformer.h[0].mlp.register_forward_hook(lambda m, args, x: x * 1.1)\n"
        "    return model\n"
    )
    run = tconform("matrix", "5.27.1", "--plugin", "mine.py", "-k", "defaults or any_split")
    statuses = run.statuses("5.27.1")
    assert statuses["cache/any_split_equals_one_pass[gpt2-tokens]"] == "pass"
    assert statuses["checkpoint/the_same_files_give_the_same_results[gpt2-defaults]"] == "wrong"
    assert run.results["answer"]["passed"] == []


@pytest.mark.slow
def test_bisect_follows_another_architecture(tconform):
    ends = ("--good", "5.15.1", "--bad", "5.14.1", "--family", "bamba")
    run = tconform("bisect", *ends, "-k", "same_files and defaults", "--no-explain")
    assert (run.code, run.results["bisections"][0]["stages"][0]["fixes"]) == (0, True)


@pytest.mark.slow
def test_a_text_config_is_not_loaded_by_the_multimodal_class_of_a_like_name(tconform):
    run = tconform("matrix", "5.27.1", "--family", "gemma3", "-k", "any_files", "--profile", "full")
    assert [check["status"] for check in run.results["subjects"][0]["checks"]] == ["pass"]
