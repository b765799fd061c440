"""The example plug-ins, each on the releases that make its point."""

import json

import pytest
import torch
from torch.testing import assert_close

from tconform.support.paths import FIXTURES
from tconform.worker.plugged.stand_ins import flash_attn
from tconform.worker.plugged.stand_ins.flash_attn import bert_padding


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
    never_evicts = tconform("matrix", "4.43.4", "--plugin", "forgetful.py", "-k", "eviction")
    assert set(never_evicts.statuses("4.43.4").values()) == {"wrong"}


def test_a_cache_that_is_swapped_out_is_inert(matrix):
    run = matrix("own_cache", "any_split and eager-default", "4.37.2", "4.38.0")
    assert "swapped for a stock cache" in spans(run)[1][2]


def test_registered_attention_loses_its_mask(matrix):
    run = matrix("registered_attention", "forward/ and eager", "4.52.4", "4.53.0")
    assert [cause.split(" in ")[0] for *_, cause in spans(run)] == ["right", "silently wrong"]


def test_lora_with_its_own_package(matrix):
    selection = "forward/ or loss_and_grad and eager or far_positions and loading"
    run = matrix("lora", selection, "5.27.1", "--with", "peft")
    assert "stand-in" not in run.out
    assert '"keys", "pass"' in json.dumps(run.results["subjects"])  # a wrapper is not a fork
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


def test_a_star_import_of_the_stand_in_brings_its_functions():
    names = {}
    exec(f"from {flash_attn.__name__} import *", names)
    assert names["flash_attn_func"] is flash_attn.flash_attn_func


def test_the_stand_in_agrees_with_sdpa_on_windows_and_padding():
    torch.manual_seed(0)
    q, k, v = torch.randn(2, 5, 4, 8), torch.randn(2, 5, 2, 8), torch.randn(2, 5, 2, 8)
    real = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    sees = torch.ones(5, 5).tril().triu(-1).bool() & real.bool()[:, None, None]
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *heads_first, sees, enable_gqa=True
    ).transpose(1, 2)

    packed = [bert_padding.unpad_input(x, real) for x in (q, k, v)]
    _, indices, ends, longest = packed[0]
    window = {"causal": True, "window_size": (1, -1)}
    mixed = flash_attn.flash_attn_varlen_func(
        *(p[0] for p in packed), ends, ends, longest, longest, **window
    )
    assert_close(bert_padding.pad_input(mixed, indices, 2, 5), expected * real[..., None, None])
    assert_close(flash_attn.flash_attn_func(q[:1, -1:], k[:1], v[:1], **window), expected[:1, -1:])


def test_the_stand_in_does_not_break_a_release_that_looks_up_its_distribution(matrix):
    run = matrix("sink_cache", "eviction and llama-sdpa", "5.4.0")
    assert set(run.statuses("5.4.0").values()) == {"pass"}
