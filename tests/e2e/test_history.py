"""The history: how it is condensed, what is published, and the advice that follows."""

import json
import re

import pytest
from msgspec.structs import replace
from packaging.version import Version

from tconform.cli import main
from tconform.models.families import FAMILIES
from tconform.render import reproducers
from tconform.results import ledger, published
from tconform.results.published import Topic
from tconform.support.paths import FIXTURES, ROOT
from tconform.workflows.advice import Advisor, Item
from tools import timelines

WINDOW = "Qwen2 ignores its sliding window"


@pytest.fixture
def advise(capsys):
    def run(*arguments):
        code = main(["advise", *map(str, arguments)])
        return code, "".join(capsys.readouterr())

    return run


def section(text, heading):
    (found,) = (part for part in text.split("\n\n") if part.startswith(heading))
    return found


def test_real_releases_become_timelines(tconform, tmp_path):
    releases = ("4.36.2", "4.42.4", "4.46.3", "4.48.3")
    run = tconform("history", *releases, "-k", "exactly_its_window and qwen2-eager", module="tools")
    assert run.code == 0, run.out + run.err
    history = published.load(tmp_path / "reports/history.json")
    assert [(issue.title, issue.timelines) for issue in history.issues] == [
        (WINDOW, {"qwen2": "-x.x"})
    ]
    assert list(history.checks.values()) == ["-w.w"]
    assert [(lack.title, lack.timelines["qwen2"]) for lack in history.lacks][-1] == (
        "the family",
        "x...",
    )


def test_a_failure_that_the_ledger_lacks_is_listed(tconform, tree):
    tree.break_rope()
    run = tconform(
        "history",
        tree.folder,
        "-k",
        "forward/ and llama-eager",
        "--profile",
        "quick",
        module="tools",
    )
    assert (run.code, "1 unexplained" in run.out) == (1, True)


def test_what_is_published_is_whole_and_agrees_with_the_ledger():
    history = published.load()
    assert history.unexplained == []
    assert {len(line) for line in history.checks.values()} == {len(history.releases)}
    for issue in history.issues:
        for line in issue.timelines.values():
            for release, mark in zip(history.releases, line, strict=True):
                listed = {known.title for known in ledger.issues_in(release)}
                assert mark != published.SHOWN or issue.title in listed
    assert (ROOT / "reports/history.md").read_text() == timelines.page(history)


def test_each_live_fault_has_its_script():
    alive = [i for i in published.load().issues if any(t[-1] == "x" for t in i.timelines.values())]
    scripts = {file.name for file in (ROOT / "docs/live-faults").glob("*.py")}
    assert {reproducers.name_for(issue.title) for issue in alive} <= scripts


def test_only_a_release_that_is_shown_to_be_right_is_advised():
    releases = ["1", "2", "3", "4", "5", "6", "7"]
    issue = Topic(title="a fault", kind="bug", timelines={"opt": "..-x?.."})
    history = replace(published.load(), releases=releases, yanked=["6"], issues=[issue], lacks=[])
    advisor = Advisor(history, ["opt"], lambda *_: True)
    (entry,) = advisor.faults("4")
    assert advisor.nearest_without(entry, "4") == ["2", "7"]
    assert advisor.likely_fixed_in(entry, "4") == "5"
    fixes = [advisor.upgrade("4", new)["Fixes"] for new in "57"]
    assert fixes == [[Item(issue, ["opt"], is_shown=False)], [entry]]


def test_the_faults_of_a_release(advise):
    code, text = advise("4.48.3")
    assert code == 0
    assert "Nearest without it: 4.47.1 and 4.49.0" in section(text, WINDOW)
    assert WINDOW not in advise("4.48.3", "--family", "llama")[1]
    assert advise("v4.48") == (code, text)


def test_a_rare_fault_of_generate_is_every_familys(advise):
    for family in ("llama", "mistral", "opt", "qwen2"):
        assert "more than max_new_tokens" in advise("4.57", "--family", family)[1]
    assert "static cache" not in advise("4.38.2", "--family", "opt")[1]  # which it cannot use yet


def test_a_fault_that_another_hides_is_still_listed(advise):
    text = advise("4.46", "--family", "qwen2")[1]
    assert "(likely)" in section(text, "Cached keys keep the frequencies")
    text = advise("4.45", "--family", "qwen2")[1]
    assert "No release is shown" in section(text, "Cached keys keep the frequencies")


def test_a_release_that_cannot_run_the_model_is_neither_clean_nor_advised(advise):
    assert advise("4.36", "--family", "qwen2") == (0, "transformers 4.36.2 has no qwen2.\n")
    config = ("--config", FIXTURES / "configs/llama-3.1-8b.json")
    assert "lacks what this model needs: RoPE types by name" in advise("4.42", *config)[1]
    text = advise("4.44", *config)[1]
    advised = re.findall(r"Nearest without it: ([\d.]+)", text)
    assert "lacks" not in text
    assert min(map(Version, advised)) >= Version("4.43")


def test_a_family_in_the_ledger_selects_no_other():
    """`opt` alone is also in "option", and `llama` in "llama3"."""
    checks = published.load().checks
    for issue in ledger.issues():
        for word in re.findall(r"[^\s()]+", issue.check):
            if (family := word.strip("[]")) in FAMILIES:
                assert all(f"[{family}" in check for check in checks if word in check), issue.title


def test_an_upgrade(advise):
    _, text = advise("4.44", "4.57")
    assert WINDOW in section(text, "Fixes")
    assert "sink cache" in section(text, "Removes")
    assert "sink cache" in section(advise("4.40", "4.57", "--family", "llama")[1], "Removes")
    assert "head_dim is unset" in section(text, "Breaks") + section(text, "Brings")


def test_a_config_leaves_out_what_cannot_befall_it(advise, tmp_path):
    published = FIXTURES / "configs/qwen2.5-7b-yarn.json"
    _, text = advise("4.48.3", "--config", published)
    assert ("YaRN ignores" in text, "LongRoPE uses" in text, WINDOW in text) == (True, False, False)
    windowed = {"use_sliding_window": True, "sliding_window": 4096, "max_window_layers": 0}
    (tmp_path / "config.json").write_text(json.dumps(json.loads(published.read_text()) | windowed))
    assert WINDOW in advise("4.48.3", "--config", tmp_path)[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["9.1"], "unknown to the history"),
        (["4.44", "4.48.9"], "unknown to the history"),
        (["4.48.0.dev0"], "unknown to the history"),
        (["soon"], "is not a release"),
        (["4.48", "--family", "gemma2"], "and not gemma2"),
    ],
)
def test_what_the_history_does_not_know(advise, arguments, complaint):
    code, text = advise(*arguments)
    assert (code, complaint in text) == (2, True)
