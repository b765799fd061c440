"""A user's own invariants, in every command that takes them."""

import json
import shutil

import pytest
from packaging.version import Version

from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.builds.specs import Folder, Release
from tconform.running.process import Subject
from tconform.support.paths import ROOT
from tconform.workflows.build_tests import ScriptTest

EXAMPLE = ROOT / "examples/own_suite"
HABITS = """
from dataclasses import dataclass
import torch
from hypothesis import assume, example, given, strategies as st
from tconform.testing import *

@dataclass
class Mine:
    length: int

@strategy
def mine(d):
    return tiny_model(d, layers=2), Mine(d.between(2, 4))

def doubled(logits):
    return FACTOR * logits

FACTOR = 2

@each(family="llama", weight=0.4)
@given(drawn=mine(), n=st.integers(min_value=1))
def test_habits(subject, drawn, n):
    assume(n > 0)
    model, prompt = subject.build(drawn[0]), Prompt(tokens=((1,) * drawn[1].length,))
    output = model.run(prompt, output_hidden_states=True)
    for depth, state in enumerate(output.hidden_states):
        assert_conforms(f"state {depth}", state, model.truth.run(prompt).hidden[depth])
    assert_conforms("doubled", output.logits * 2, call(doubled, output.logits))
    assert torch.allclose(2 * output.logits, torch.cat([output.logits]) + output.logits)
    assert output.attentions is None and isinstance(output.logits, torch.Tensor)
    assert len(output.hidden_states) == 3

@each()
@given(n=st.integers(0, 9))
@example(n=77)
def test_example(subject, n):
    assert subject.transformers.GenerationConfig(top_k=n).top_k != 77, "the example ran"

@each()
def test_is_not_none(subject):
    assert subject.transformers.GenerationConfig().min_p is not None

@each()
def test_branch_on_none(subject):
    if subject.transformers.GenerationConfig().min_p is None:
        assert False

@each()
def test_kept_value(subject):
    settings = subject.transformers.GenerationConfig(top_k=3)
    before = settings.top_k
    settings.update(top_k=4)
    assert settings.top_k == before

@each()
def test_typo(subject):
    assert subject.transformers.GenerationConfig().temperatur == 1

@each()
def test_branch(subject):
    if subject.transformers.GenerationConfig().do_sample:
        assert False
"""


@pytest.fixture(scope="module")
def habits(tconform_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    (folder / "test_mine.py").write_text(HABITS)
    (folder / "pyproject.toml").write_text('[tool.tconform]\nsuite = "test_mine.py"')
    run = tconform_in(folder, "matrix", "4.43.4", "-k", "mine/")
    return {check["id"]: check for check in run.results["subjects"][0]["checks"]}


@pytest.mark.parametrize(
    ("check", "status", "words"),
    [
        ("habits[llama]", "pass", "assert len(output.hidden_states) == 3"),
        ("example[any]", "wrong", "the example ran"),
        ("is_not_none[any]", "wrong", "does not hold"),
        ("typo[any]", "error", "did you mean 'temperature'"),
        ("branch_on_none[any]", "error", "write `assert`"),
        ("branch[any]", "error", "write `assert`"),
    ],
)
def test_ordinary_habits(habits, check, status, words):
    found = habits[f"mine/{check}"]
    assert (found["status"], words in json.dumps(found)) == (status, True), found


def test_the_example_passes_and_then_catches_each_kind_of_fault(tconform, tree, tmp_path):
    options = ("--suite", EXAMPLE, "-k", "prefixes/ and not sdpa", "--profile", "quick")
    assert tconform("gate", tree.folder, *options).code == 0
    tree.break_rope()
    tree.replace(
        "generation/logits_process.py", "scores / self.temperature", "scores * self.temperature"
    )
    tree.replace(
        "models/gpt2/modeling_gpt2.py",
        "torch.arange(past_length, input_shape[-1] + past_length",
        "torch.arange(0, input_shape[-1]",
    )
    run = tconform("gate", tree.folder, *options)
    assert run.code == 1, run.err
    causes = {
        cause["kind"] + " " + cause["checks"][0].partition("[")[2]: cause
        for cause in run.results["causes"]
        if cause["blocking"]
    }
    assert causes.keys() == {"regressed llama-eager]", "regressed gpt2]", "differs any]"}
    sides = [Release(Version("4.43.4")), Folder("tree", tree.folder / "transformers")]
    for cause in causes.values():
        assert cause["explanation"]["suspects"][0]["cures"]
        (script := tmp_path / "bug.py").write_text(cause["explanation"]["reproducer"])
        test = ScriptTest(script, 20, preloaded=True)
        assert [test(Subject(prepare(side, Index()))).verdict for side in sides] == ["good", "bad"]
    assert "[0, 0]" in causes["regressed gpt2]"]["explanation"]["words"]
    (tmp_path / "accept.toml").write_text(run.out[run.out.index("[[accept]]") :])
    assert tconform("gate", tree.folder, *options, "--accept", "accept.toml").code == 0


def test_a_reproducer_keeps_a_value_that_the_case_kept(tconform, tmp_path):
    (tmp_path / "test_mine.py").write_text(HABITS)
    assert tconform("repro", "4.43.4", "--suite", ".", "-k", "kept_value", "-o", "bug.py").code == 0
    release = Subject(prepare(Release(Version("4.43.4")), Index()))
    answer = ScriptTest(tmp_path / "bug.py", 20, preloaded=True)(release)
    assert (answer.verdict, answer.reason) == ("bad", "AssertionError")


@pytest.mark.slow
def test_bisect_follows_a_value_that_differs(tconform, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "from tconform.testing import *\n@each()\ndef test_it(subject):\n"
        "    assert_unchanged('set', call(hasattr, subject.transformers, 'DynamicCache'))\n"
    )
    run = tconform("bisect", "--good", "4.35.2", "--bad", "4.36.2", "--suite", ".", "-k", "mine/")
    assert run.results["bisections"][0]["stages"][-1]["after"] == "4.36.0"


@pytest.mark.slow
def test_plain_pytest_runs_it_too(tconform, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "mine")
    run = tconform("conformance", "4.43.4", "--suite", "mine", "-q", "-k", "gpt2 or temperature")
    assert (run.code, "2 passed" in run.out) == (0, True), run.out
