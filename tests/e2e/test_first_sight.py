"""Each way of finding a fault without new maths finds one, and a sampler may draw as it likes."""

import pytest

GENERATE = "generation/utils.py"
DRAW = "torch.multinomial(probs, num_samples=1).squeeze(1)"


def kinds(run):
    return {(cause["kind"], cause["blocking"]) for cause in run.results["causes"]}


def gate(tconform, tree, selection, *more):
    return tconform(
        "gate", tree.folder, "--family", "llama", "-k", selection, "--no-explain", *more
    )


def test_other_random_numbers_are_reported_and_do_not_block(tconform, new_tree):
    inverse = "(probs.cumsum(-1) < torch.rand_like(probs[:, :1]) * probs.sum(-1, True)).sum(-1)"
    new_tree.edit(GENERATE, "GenerationMixin._sample", DRAW, inverse)
    run = gate(tconform, new_tree, "sampl", "--profile", "quick")
    assert (run.code, kinds(run)) == (0, {("drifted", False)})
    assert "same seed, other tokens" in run.out


def test_a_sampler_with_another_distribution_blocks(tconform, new_tree):
    new_tree.edit(GENERATE, "GenerationMixin._sample", DRAW, DRAW.replace("probs,", "probs**1.5,"))
    assert gate(tconform, new_tree, "generate/sampling_keeps").code == 1


@pytest.mark.parametrize(
    ("good", "bad", "family", "selection", "kind"),
    [
        ("4.49.0", "4.50.0", "qwen2", "callers_settings", "regressed"),
        ("4.57.6", "5.0.0", "llama", "any_files", "differs"),
        ("5.3.0", "5.4.0", "llama", "forward/ and awkward", "regressed"),
        ("4.57.6", "5.0.0", "mixtral", "a_resumed_run", "regressed"),
        ("4.46.3", "4.45.2", "llama", "accumulated_batches", "regressed"),
    ],
)
@pytest.mark.slow
def test_real_faults_block(tconform, good, bad, family, selection, kind):
    run = tconform(
        "gate", bad, "--baseline", good, "--family", family, "-k", selection, "--no-explain"
    )
    assert (run.code, (kind, True) in kinds(run)) == (1, True)


def test_a_fault_that_needs_a_past_gets_a_reproducer_with_it(tconform, new_tree):
    hook = "self.lm_head.weight = torch.nn.Parameter(self.lm_head.weight.detach().clone())"
    new_tree.append(
        "models/llama/modeling_llama.py",
        "def resize(self, size):\n"
        "    PreTrainedModel.resize_token_embeddings(self, size)\n"
        f"    {hook}\n"
        "LlamaForCausalLM.resize_token_embeddings = resize",
    )
    run = tconform("gate", new_tree.folder, "--family", "llama", "-k", "life/")
    explanation = run.results["causes"][0]["explanation"]
    assert run.code == 1
    assert "resize_token_embeddings" in explanation["reproducer"]
    assert "updated(" in explanation["reproducer"]


@pytest.mark.slow
def test_a_part_runs_when_its_code_changed(tconform, new_tree):
    new_tree.edit("generation/streamers.py", "TextStreamer.end", "self.print_len = 0", "pass")
    new_tree.append("models/xglm/modeling_xglm.py", "changed = True")
    run = tconform("gate", new_tree.folder, "--profile", "quick", "--no-explain")
    others = [check for check in run.statuses("5.27.1") if "[xglm" not in check]
    assert (run.code, {check.partition("/")[0] for check in others}) == (1, {"tokenizer"})
    assert run.results["scope"]["parts_left_out"] == ["batching", "trainer"]
