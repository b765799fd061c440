"""The data files and the generated docs agree with the suites."""

from collections import Counter

import pytest
from packaging.version import Version

from tconform import ledger
from tconform.harness.catalog import Cases, listed_checks, select
from tconform.harness.index import Index
from tconform.harness.overlays import release_folder
from tconform.outcomes import CaseResult, Outcome
from tconform.paths import ROOT
from tconform.render import markdown
from tconform.selection import Expression
from tconform.selftest import edits, episodes


def test_every_planted_edit_applies_and_compiles():
    planted = edits.load([])
    assert len({edit.name for edit in planted}) == len(planted)
    for edit in planted:
        source = (
            release_folder(Version(edit.release), Index()).path / "transformers" / edit.file
        ).read_text()
        edited = edits.edited_source(edit, source)
        assert edited != source
        compile(edited, edit.file, "exec")


@pytest.fixture(scope="module")
def traits():
    cases = Cases(0)
    return {
        check.id: [drawn.traits for drawn in cases.first(check.id, 12)]
        for check in select(None, ["all"])
    }


def test_no_symptom_names_a_check_or_a_trait_that_does_not_exist(traits):
    known = {word for drawn in traits.values() for words in drawn for word in words}
    for symptom in [*ledger.issues(), *episodes.load([])]:
        assert any(Expression(symptom.check or "/").within(check) for check in traits), symptom
        words = set(symptom.case.replace("(", " ").replace(")", " ").split()) - {"and", "or", "not"}
        assert words - {"source-spelling:rope_parameters"} <= known, symptom


def test_an_issue_that_nothing_shows_any_more_is_stale():
    check, title = (
        "mask/a_position_depends_on_exactly_its_window[qwen2-eager]",
        "Qwen2 ignores its sliding window",
    )
    passed = CaseResult([Outcome("logits", "pass")])
    assert title in ledger.expected_in("4.43.4", check, {"past-window"}, passed)
    assert title not in ledger.expected_in("4.46.3", check, {"past-window"}, passed)
    assert ledger.stale(Counter({title: 99}), set()) == [title]
    assert ledger.stale(Counter({title: 99}), {title}) == []


def test_the_page_of_invariants_is_up_to_date():
    page = markdown.invariants([(check.id, check.promise) for check in listed_checks().values()])
    assert (ROOT / "docs/invariants.md").read_text().strip() == page
