"""The history: how it is made, and what is published."""

import json

import pytest

from tconform.results import ledger, published, uses
from tconform.results.published import SHOWN
from tconform.support.expression import Expression
from tconform.support.paths import ROOT
from tools import history_page, witness_code
from tools.chronicle import Chronicle


@pytest.fixture
def history(tconform, tmp_path):
    def run(*releases, k):
        run = tconform("history", *releases, "-k", k, "--family", "qwen2", module="tools")
        assert run.code == 0, run.out + run.err
        topics = json.loads((tmp_path / "reports/history.json").read_text())["issues"]
        return run.out, {topic["name"]: topic["timelines"]["qwen2"] for topic in topics}

    return run


def test_each_mark_is_what_the_witness_did_and_a_new_release_reruns_no_other(history):
    witnesses = "issues/window_is_ignored or sdpa_ignores_the_window"
    _, lines = history("4.36.2", "4.42.4", "4.46.3", k=witnesses)
    # Where the window is ignored altogether, the control of the second witness fails too.
    assert lines == {"window_is_ignored": "-x.", "sdpa_ignores_the_window": "-?."}
    out, lines = history("4.42.4", "4.43.4", k=witnesses)
    assert lines["window_is_ignored"] == "-xx."
    assert ("4.43.4: 2 answers" in out, "4.42.4:" in out) == (True, False)


def test_a_history_of_another_format_is_refused_and_kept(tconform, tmp_path):
    (tmp_path / "history.json").write_text(old := '{"note": "Written by tconform", "format": 1}')
    run = tconform("history", "4.43.4", "--out", ".", module="tools")
    assert (run.code, "not a history of format 2" in run.err) == (2, True)
    assert (tmp_path / "history.json").read_text() == old


def test_what_is_published_comes_from_todays_witnesses():
    history = published.load()
    chronicle = Chronicle.of(history)
    for family in history.families:
        for release in history.releases_of(family):
            if history.has(family, release):
                assert chronicle.unanswered(release, family) == []
    assert chronicle.history(history.yanked).issues == history.issues
    assert (ROOT / "reports/history.md").read_text() == history_page.page(history)
    assert published.PUBLISHED.stat().st_size < 2 * 10**6


def test_each_witness_fails_somewhere():
    topics = {topic.name: "".join(topic.timelines.values()) for topic in published.load().issues}
    assert topics.keys() == ledger.issues().keys() <= witness_code.definitions().keys()
    assert [name for name, marks in topics.items() if SHOWN not in marks] == []


def test_each_entry_has_a_title_of_its_own_and_words_that_can_be_read():
    issues = ledger.issues().values()
    assert len({issue.title for issue in issues}) == len(issues)
    for issue in issues:
        assert set(issue.needs) <= uses.features().keys()
        Expression(issue.config)


def test_each_live_fault_has_its_script():
    history = published.load()
    alive = {t.name for t in history.issues if any(x[-1] == SHOWN for x in t.timelines.values())}
    assert {file.stem for file in (ROOT / "docs/live-faults").glob("*.py")} == alive
