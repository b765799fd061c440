"""A verdict says what it covers, and nothing narrows it in silence."""

import json
from xml.etree import ElementTree

import pytest

FORWARD = ("-k", "forward/ and eager", "--profile", "quick", "--no-explain")
LLAMA = "models/llama/modeling_llama.py"


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
def test_the_gate_runs_the_family_whose_code_changed(tconform, new_tree, family):
    file = f"models/{family}/modeling_{family}.py"
    new_tree.replace(file, "self.o_proj(attn_output)", "-self.o_proj(attn_output)")
    run = tconform("gate", new_tree.folder, *FORWARD)
    assert run.code == 1
    assert family in run.results["scope"]["families"]


def test_every_report_names_what_was_not_checked(tconform, tree, tmp_path):
    tree.append("trainer.py", "changed = True")
    tree.edit(LLAMA, "rotate_half", "-x2", "-1 * x2")
    tree.edit("models/opt/modeling_opt.py", "OPTAttention.forward", "Attention weights", "Weights")
    run = tconform("gate", tree.folder, *FORWARD)
    assert run.code == 0
    scope = run.results["scope"]
    assert scope["unchecked"] == ["models/opt/modeling_opt.py", "trainer.py"]
    assert (scope["selection"], scope["devices"]) == ("forward/ and eager", ["cpu", "simulated"])
    reports = [file.read_text() for file in (tmp_path / "reports/latest").iterdir()]
    for report in [run.out, *reports]:
        assert all(
            word in report.lower()
            for word in ("trainer.py", "forward/ and eager", "mixtral", "cpu")
        )
    assert tconform("gate", tree.folder, *FORWARD).results["scope"] == scope  # from stored results


def test_a_changed_file_that_does_not_compile_blocks(tconform, tree, tmp_path):
    tree.append("trainer.py", "return 1")
    run = tconform("gate", tree.folder, *FORWARD)
    assert (run.code, "trainer.py: SyntaxError" in run.out) == (1, True)
    assert ElementTree.parse(tmp_path / "reports/latest/junit.xml").findall(".//failure")


def test_a_candidate_does_not_choose_its_own_checks(tconform_in, tree):
    tree.break_rope()
    (tree.folder / "mine.py").write_text("families = ['opt']\ndef load(): ...")
    settings = '[tool.tconform]\nk = "forward/ and opt"\nplugin = "mine.py"'
    (tree.folder / "pyproject.toml").write_text(settings)
    assert tconform_in(tree.folder, "gate", ".", "--fail-fast", "--no-explain").code == 1


def test_a_selection_from_the_project_is_stated(tconform, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tconform]\nk = "forward/ and opt"')
    run = tconform("gate", "4.43.4", "--baseline", "4.43.4", "--profile", "quick")
    assert (run.code, "forward/ and opt" in run.results["verdict"]) == (0, True)


def test_runs_of_different_checks_do_not_show_that_nothing_changed(tconform):
    for number, family in [(1, "llama"), (2, "opt")]:
        selection = ("matrix", "4.42.4", "4.43.4", "-k", f"forward/ and {family}")
        tconform(*selection, "--shard", f"{number}/2", "--out", f"part{number}")
    merged = tconform("report", "part1", "part2")
    assert (merged.code, "different -k" in merged.err) == (2, True)
    tconform("matrix", "4.42.4", "-k", "forward/", "--out", "wide")
    tconform("matrix", "4.43.4", "-k", "forward/ and llama", "--out", "narrow")
    for command in ("diff", "report"):
        run = tconform(command, "wide", "narrow")
        assert (run.code, "lacks results" in run.err) == (2, True)


def test_each_build_gets_the_users_untouched_config(tconform, tmp_path):
    sizes = {"hidden_size": 20, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 8}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | sizes))
    options = ("--config", "config.json", "-k", "forward/ or users_own", "--no-explain")
    run = tconform("gate", "5.4.0", "--baseline", "5.3.0", *options)
    assert run.code == 1
    assert set(run.statuses("5.4.0").values()) == {"crash"}
    assert run.statuses("5.3.0")["checkpoint/the_users_own_config_loads[llama]"] == "pass"


@pytest.mark.parametrize("mistake", [("--baseline", "nonesuch"), ("--accept", "nonesuch")])
def test_a_gate_that_proves_nothing_leaves_no_pass_behind(tconform, tmp_path, mistake):
    assert tconform("gate", "4.43.4", "--baseline", "4.43.4", *FORWARD).code == 0
    assert tconform("gate", "4.43.4", *FORWARD, *mistake).code == 2
    for report in (tmp_path / "reports/latest").iterdir():
        assert "Proves nothing" in report.read_text()


def test_junit_is_not_green_when_nothing_is_proved(tconform, tmp_path):
    assert tconform("gate", "4.43.4", "--baseline", "4.43.4", "-k", "packed and opt").code == 2
    assert ElementTree.parse(tmp_path / "reports/latest/junit.xml").findall(".//error")


def test_saved_gates_keep_their_verdicts_when_compared_or_merged(tconform, tree):
    options = ("--baseline", "4.43.4", "--family", "llama", "--device", "cpu", *FORWARD, "--out")
    tree.append(LLAMA, "CHANGED = True")
    sound = tconform("gate", tree.folder, *options, "sound")
    assert (sound.code, "Not checked" in sound.out) == (0, False)
    tree.break_rope()
    broken = tree.folder.rename(tree.folder.with_name("broken"))
    assert tconform("gate", broken, *options, "blocked").code == 1
    assert "Silent, in ordinary use" in tconform("diff", "sound", "blocked").out
    (broken / "setup.py").write_text("def (")
    assert tconform("gate", broken, *options, "unparsed").code == 1
    assert tconform("report", "sound", "unparsed").code == 2


def test_shared_code_runs_in_full_on_an_architecture_that_alone_uses_it(tconform, new_tree):
    new_tree.edit("pytorch_utils.py", "Conv1D.forward", "return x", "return 1 * x")
    selection = "padding_changes and ([llama- or [gpt2- or [gpt2] or [olmo- or [olmo])"
    run = tconform("gate", new_tree.folder, "-k", selection, "--device", "cpu")
    cases = {check["family"]: len(check["cases"]) for check in run.results["subjects"][1]["checks"]}
    assert (run.code, cases["gpt2"] > cases["olmo"]) == (0, True)
    assert "of unedited architectures at quick" in run.out


def test_an_architecture_that_an_edit_registers_is_known(tconform, tree):
    selection = ("--family", "twin", "-k", "forward/", "--profile", "quick")
    assert "unknown family 'twin'" in tconform("matrix", tree.folder, *selection).err
    registered = 'MODEL_FOR_CAUSAL_LM_MAPPING_NAMES["twin"] = "LlamaForCausalLM"'
    tree.append("models/auto/modeling_auto.py", registered)
    assert "twin cannot be built" in tconform("matrix", tree.folder, *selection).err
