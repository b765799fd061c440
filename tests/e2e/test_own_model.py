"""--model compares the user's own checkpoint between builds, and says how to undo what changed."""

import json
import os
import shutil

import pytest

MAKE = """
import torch, transformers
from tconform.worker.portable.tokenizers import tiny_tokenizer

folder, made = {folder!r}, tiny_tokenizer("byte_level")
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=made, eos_token="</s>", model_input_names=["input_ids", "attention_mask"]
)
tokenizer.chat_template = "{{% for m in messages %}}{{{{ m.content }}}}{{% endfor %}}"
tokenizer.save_pretrained(folder)
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=len(tokenizer), hidden_size=32, intermediate_size=32, num_hidden_layers=4,
    num_attention_heads=2, initializer_range=0.3,
)
transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
"""
LLAMA = "models/llama/modeling_llama.py"
BRIEF = ("-k", "logits_equal and eager", "--profile", "quick", "--no-explain")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from tconform.builds.index import Index
    from tconform.workflows.conformance import run_beside

    folder = tmp_path_factory.mktemp("my model")
    (script := folder.parent / f"make{os.getpid()}.py").write_text(MAKE.format(folder=str(folder)))
    assert run_beside("4.57.6", Index(), str(script)) == 0
    return folder


def blocking(run):
    return {cause["title"]: cause for cause in run.results["causes"] if cause["blocking"]}


def test_changed_defaults_block_with_their_remedies(tconform, checkpoint):
    before = {file: file.stat().st_mtime_ns for file in checkpoint.rglob("*")}
    run = tconform("gate", "5.27.1", "--baseline", "4.57.6", "--model", checkpoint, *BRIEF)
    remedies = {cause["remedy"] for cause in blocking(run).values()}
    assert run.code == 1
    assert remedies == {
        "AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)",
        "tokenizer.apply_chat_template(..., return_dict=False)",
    }
    assert all(remedy in run.out for remedy in remedies)
    assert {file: file.stat().st_mtime_ns for file in checkpoint.rglob("*")} == before

    entries = run.folder / "reports/latest/accept-entries.toml"
    assert 'failures = ["from_pretrained now has dtype=torch.bfloat16' in entries.read_text()
    again = ("--model", checkpoint, "--accept", entries, *BRIEF)
    assert tconform("gate", "5.27.1", "--baseline", "4.57.6", *again).code == 0


def test_other_maths_is_traced_to_its_layer(tconform, new_tree, checkpoint, tmp_path):
    old = "hidden_states = self.mlp(hidden_states)"
    new_tree.replace(LLAMA, old, f"{old} * (1.003 if self.self_attn.layer_idx == 2 else 1)")
    (tmp_path / "mine.txt").write_bytes(b"\xef\xbb\xbfthe cats sat\r\n\r\nHello world\r\n")
    run = tconform("gate", new_tree.folder, "--model", checkpoint, "--prompts", "mine.txt", *BRIEF)
    assert (run.code, "on 2 prompts" in run.out) == (1, True)
    assert "The model computes other values, from layer 2 on" in blocking(run)


def test_other_rounding_passes_on_the_layers_that_fit(tconform, new_tree, checkpoint):
    new_tree.edit(LLAMA, "LlamaRMSNorm.forward", "* torch.rsqrt(", "/ torch.sqrt(")
    run = tconform("gate", new_tree.folder, "--model", checkpoint, "--memory", "0.0007", *BRIEF)
    assert run.code == 0
    assert "of 4 layers, since no more fit" in run.out


@pytest.mark.slow
def test_bisect_names_the_release(tconform, checkpoint):
    ends = ("--good", "4.57.6", "--bad", "5.1.0")
    run = tconform("bisect", *ends, "--model", checkpoint, "--uses", "greedy decoding")
    (bisection,) = run.results["bisections"]
    assert (run.code, bisection["stages"][0]["after"]) == (0, "5.0.0")


def test_another_kind_of_model_has_its_tokenizer_compared(tconform, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "encoder")
    config = {"model_type": "distilbert", "architectures": ["DistilBertModel"]}
    (folder / "config.json").write_text(json.dumps(config))
    run = tconform("gate", "5.27.1", "--baseline", "5.26.0", "--model", folder)
    assert (run.code, "only its tokenizer and config" in run.out) == (0, True)


def test_remote_code_runs_only_when_it_is_trusted(tconform, checkpoint, tmp_path):
    folder, mark = shutil.copytree(checkpoint, tmp_path / "remote"), tmp_path / "it ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.DistilBertConfig):\n    model_type = 'own'\n"
    )
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    command = ("gate", "5.27.1", "--baseline", "5.26.0", "--model", folder)
    refused = tconform(*command)
    assert (refused.code, "trust_remote_code" in refused.err, mark.exists()) == (2, True, False)
    assert (tconform(*command, "--trust-remote-code").code, mark.exists()) == (0, True)


@pytest.mark.slow
def test_a_real_model_passes_between_releases_that_agree(tconform, tmp_path):
    (tmp_path / "one.jsonl").write_text('{"prompt": "The capital of France is"}\n')
    model = ("--model", "distilbert/distilgpt2", "--prompts", "one.jsonl")
    run = tconform("gate", "5.27.1", "--baseline", "5.26.0", *model, "-k", "sensitive")
    assert (run.code, run.results["scope"]["families"]) == (0, ["gpt2"])


def test_only_the_features_in_use_block(tconform, new_tree):
    new_tree.append(
        LLAMA,
        "_forward = LlamaModel.forward\n"
        "def forward(self, input_ids=None, inputs_embeds=None, **options):\n"
        "    inputs_embeds = inputs_embeds if inputs_embeds is None else -inputs_embeds\n"
        "    return _forward(self, input_ids=input_ids, inputs_embeds=inputs_embeds, **options)\n"
        "LlamaModel.forward = forward",
    )
    command = ("gate", new_tree.folder, "--family", "llama", "-k", "logits_equal", "--no-explain")
    spared = tconform(*command, "--uses", "Padded-Batches, sampling")
    assert (spared.code, "1 with embeddings" in spared.out) == (0, True)
    assert tconform(*command, "--uses", "embeddings").code == 1
