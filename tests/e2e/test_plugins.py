"""The example plug-ins, each on the releases that make its point."""

import json

import pytest
import torch
from torch.testing import assert_close

from tconform.support.paths import FIXTURES


@pytest.fixture
def matrix(tconform):
    def run(plugin, selection, *arguments):
        file = FIXTURES / "plugins" / f"{plugin}.py"
        done = tconform("matrix", *arguments, "--plugin", file, "-k", selection, "--no-explain")
        assert done.code == 0, done.err
        return done

    return run


def spans(run):
    return [(span["first"], span["last"], span["cause"]) for span in run.results["answer"]["spans"]]


def blames(run):
    checks = (check for subject in run.results["subjects"] for check in subject["checks"])
    return {check["blame"] for check in checks if "blame" in check}


@pytest.mark.slow
def test_a_flash_patch_meets_a_4d_mask_and_then_never_runs(matrix, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch\r\ntransformers>=4.31  # any will do\r\n")
    run = matrix("flash_patch", "padding", "4.34.1", "4.35.0", "4.35.2", "4.36.0")
    right, crashing, inert = spans(run)
    assert (right[1:], crashing[0], inert[0]) == (("4.34.1", "right"), "4.35.0", "4.36.0")
    assert "LlamaAttention.forward never ran" in inert[2]
    answer = run.results["answer"]
    assert any("2D" in line and "4D" in line for line in answer["spans"][1]["quote"])
    assert (answer["specifier"], answer["admitted"][0]) == ("==4.34.1", "4.35.0")
    assert "stand-in for flash_attn" in run.out


@pytest.mark.slow
def test_a_fork_is_silently_wrong_from_5_0(matrix):
    run = matrix("forked_llama", "(forward/ or packed) and eager", "4.57.6", "5.0.0")
    (_, _, before), (first, _, after) = spans(run)
    assert (before, first, after.startswith("silently wrong")) == ("right", "5.0.0", True)
    assert run.statuses("4.57.6")["mask/packed_documents_stay_apart[llama-eager]"] == "pass"
    assert set(run.statuses("5.0.0", "controls").values()) == {"pass"}


@pytest.mark.parametrize(
    ("plugin", "prefill", "decoding"),
    [
        ("opt_recorder", "pass", "pass"),
        ("opt_recorder_unset", "crash", "crash"),
        ("opt_recorder_decoding", "pass", "crash"),
    ],
)
@pytest.mark.slow
def test_the_recorders(matrix, plugin, prefill, decoding):
    run = matrix(plugin, "forward/ and eager or any_split and eager-default", "4.42.4", "4.43.4")
    for release in ("4.42.4", "4.43.4"):
        assert list(run.statuses(release).values()) == [decoding, prefill]
    assert run.results["changes"] == []
    assert ("On every release" in run.out) == (decoding == "crash")


def test_a_sink_cache_gets_an_exact_oracle(matrix, tconform, tmp_path):
    run = matrix("sink_cache", "eviction or any_split and default", "4.36.0", "5.27.1")
    assert spans(run) == [("4.36.0", "5.27.1", "right")]
    assert run.statuses("5.27.1")["cache/eviction_keeps_what_it_declares[llama-sdpa]"] == "pass"
    source = (FIXTURES / "plugins/sink_cache.py").read_text()
    (tmp_path / "forgetful.py").write_text(source.replace("keys.shape[2] == CAPACITY", "False"))
    never_evicts = tconform("matrix", "4.43.4", "--plugin", "forgetful.py", "-k", "it_declares")
    assert set(never_evicts.statuses("4.43.4").values()) == {"wrong"}


def test_a_cache_that_is_swapped_out_is_inert(matrix):
    run = matrix("own_cache", "any_split and eager-default", "4.37.2", "4.38.0")
    assert "swapped for a stock cache" in spans(run)[1][2]


def test_registered_attention_loses_its_mask(matrix):
    run = matrix("registered_attention", "forward/ and eager", "4.52.4", "4.53.0")
    assert [cause[:14] for *_, cause in spans(run)] == ["right", "silently wrong"]


@pytest.mark.slow
def test_lora_with_its_own_package(matrix):
    selection = "forward/ or loss_and_grad and eager or far_positions and loading"
    run = matrix("lora", selection, "5.27.1", "--with", "peft")
    assert "stand-in" not in run.out
    assert spans(run) == [("5.27.1", "5.27.1", "right")]
    assert "peft" in run.results["subjects"][0]["environment"]["packages"]


def test_init_settings_blame_and_no_stale_result(tconform, tmp_path):
    assert tconform("init").code == 0
    assert tconform("init").code == 2
    settings = 'plugin = "tconform_plugin.py"\nreleases = "4.43.4"\n'
    settings += 'k = "until_it_evicts and eager-loop or replica"'
    (tmp_path / "pyproject.toml").write_text(f"[tool.tconform]\n{settings}\n")
    (tmp_path / "my_module.py").write_text(
        "import os, sys\n"
        "print(os.path.basename(sys.argv[0]), file=open('importers', 'a'), flush=True)"
    )
    with (tmp_path / "tconform_plugin.py").open("a") as plugin:
        plugin.write("import my_module\n")
    assert blames(tconform("matrix")) == {"upstream"}

    asks_for_a_parameter = "lambda self, x: next(self.parameters()) is None or forward(self, x)"
    (tmp_path / "my_module.py").write_text(
        "from transformers.models.llama.modeling_llama import LlamaMLP\n"
        f"forward = LlamaMLP.forward\nLlamaMLP.forward = {asks_for_a_parameter}\n"
    )
    run = tconform("matrix")
    assert blames(run) == {"upstream", "plugin"}
    assert "StopIteration" in run.out
    assert "my_module.py:<lambda>" in json.dumps(run.results)
    importers = set((tmp_path / "importers").read_text().split())
    assert importers == {"fork_server.py"}  # and never tconform's own process


def test_trace_shows_what_changed_and_saves_the_tensors(tconform, tmp_path):
    run = tconform("trace", "4.34.1", "4.43.4", "--save", "seen")
    assert any(
        line.split()[:3] == ["*", "decode:", "past_key_value"] and "DynamicCache" in line
        for line in run.out.splitlines()
    )
    old, new = (torch.load(file) for file in sorted((tmp_path / "seen").iterdir()))
    assert new["decode.1.keys"].shape == (2, 2, 6, 8)
    assert_close(old["prefill.0.queries"], new["prefill.0.queries"])


def test_the_stand_in_does_not_break_a_release_that_looks_up_its_distribution(matrix):
    run = matrix("sink_cache", "it_declares and llama-sdpa", "5.4.0")
    assert set(run.statuses("5.4.0").values()) == {"pass"}


def with_load(folder, body):
    lines = ["from transformers import AutoModelForCausalLM", "def load(path, **options):"]
    lines += ["    model = AutoModelForCausalLM.from_pretrained(path, **options)"]
    (folder / "mine.py").write_text("\n".join([*lines, f"    {body}", "    yield model\n"]))
    return "--plugin", "mine.py", "--no-explain"


def test_a_plug_in_is_not_right_where_stock_fails_too(tconform, tmp_path):
    plugin = with_load(tmp_path, "model.lm_head.weight.data.fill_(float('nan'))")
    run = tconform("matrix", "4.43.4", *plugin, "-k", "exactly_its_window and qwen2-eager")
    assert run.results["answer"]["passed"] == []
    assert not spans(run)[0][2].startswith("right")


def test_a_patch_is_judged_by_its_outputs_and_the_feature_is_named(matrix, tconform, tmp_path):
    checks = "(any_split and default or padding_changes or forward/) and eager"
    run = matrix("unrotated_keys", checks, "4.43.4", "--profile", "full")
    assert spans(run) == [("4.43.4", "4.43.4", "right, except with padded batches")]
    line = run.out[run.out.index("unsupported = {") :].partition("`")[0]
    source = (FIXTURES / "plugins/unrotated_keys.py").read_text()
    (tmp_path / "declared.py").write_text(f"{source}{line}\n")
    again = tconform("matrix", "4.43.4", "--plugin", "declared.py", "-k", checks)
    assert spans(again) == [("4.43.4", "4.43.4", "right")]


def test_the_broken_promise_is_named(matrix):
    run = matrix("unrotated_keys", "(forward/ or future) and sdpa", "4.43.4")
    assert "it sees later tokens" in spans(run)[0][2]


def test_eviction_by_the_data_is_judged_by_what_it_reports(matrix, tconform, tmp_path):
    run = matrix("evicts_by_norm", "cache/", "5.27.1")
    assert spans(run) == [("5.27.1", "5.27.1", "right")]
    assert run.statuses("5.27.1")["cache/eviction_keeps_what_it_reports[llama-sdpa]"] == "pass"
    source = (FIXTURES / "plugins/evicts_by_norm.py").read_text()
    (tmp_path / "liar.py").write_text(source.replace("[masks[number] for", "[~masks[number] for"))
    liar = tconform("matrix", "5.27.1", "--plugin", "liar.py", "-k", "it_reports", "--no-explain")
    assert set(liar.statuses("5.27.1").values()) == {"wrong"}


@pytest.mark.slow
def test_a_step_plug_in_removes_nothing_between_releases_that_are_right(matrix):
    run = matrix("sink_cache", "cache/ or mask/ or generate/ or rope/", "4.43.4", "5.27.1")
    assert [cause["title"] for cause in run.results["causes"] if cause["kind"] == "removed"] == []


def test_what_the_stand_in_lacks_is_unsupported(tconform, tmp_path):
    plugin = with_load(tmp_path, "from flash_attn.ops.rms_norm import rms_norm")
    run = tconform("matrix", "4.43.4", *plugin, "-k", "forward/ and llama-eager")
    assert set(run.statuses("4.43.4").values()) == {"unsupported"}
