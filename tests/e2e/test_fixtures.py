"""The data files and the generated docs agree with the suites."""

import subprocess
import sys
from collections import Counter

import pytest
from packaging.version import Version

from tconform.builds.index import Index
from tconform.builds.overlays import release_folder
from tconform.models.families import EVERY, OTHERS
from tconform.render import markdown
from tconform.results import ledger, wording
from tconform.results.check_id import parse_id
from tconform.results.outcomes import CaseResult, Outcome
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.support.expression import Expression
from tconform.support.paths import ROOT
from tools import edits, episode_table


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
    cases = Cases(Catalog(), 0)
    return {
        check.id: [drawn.traits for drawn in cases.drawn(check.id, range(12))]
        for check in cases.catalog.select(None, EVERY, all_own=False, with_tokenizers=True)
    }


def test_no_symptom_names_a_check_or_a_trait_that_does_not_exist(traits):
    known = {word for drawn in traits.values() for words in drawn for word in words}
    seen = [s for issue in ledger.issues().values() if issue.families == EVERY for s in issue.seen]
    for symptom in [*seen, *episode_table.load([])]:
        assert any(Expression(symptom.check or "/").within(check) for check in traits), symptom
        words = set(symptom.case.replace("(", " ").replace(")", " ").split()) - {"and", "or", "not"}
        assert words - {"source-spelling:rope_parameters"} <= known, symptom


def test_an_issue_that_nothing_shows_any_more_is_stale():
    check, title = (
        "mask/a_position_depends_on_exactly_its_window[qwen2-eager]",
        "Qwen2 ignores its sliding window",
    )
    passed = CaseResult([Outcome("logits", "pass")])
    assert title in ledger.expected_in("4.43.5", check, {"past-window"}, passed)
    assert title not in ledger.expected_in(
        "4.43.4", check, {"past-window"}, passed
    )  # which was run
    assert title not in ledger.expected_in("4.46.4", check, {"past-window"}, passed)
    assert ledger.stale(Counter({title: 99}), set()) == [title]
    assert ledger.stale(Counter({title: 99}), {title}) == []


def test_the_page_of_invariants_is_up_to_date():
    checks = Catalog().select(None, [*EVERY, *OTHERS], all_own=False, with_tokenizers=True)
    page = markdown.invariants([(check.id, check.promise) for check in checks])
    assert (ROOT / "docs/invariants.md").read_text().strip() == page


# From every group, so that no suite can be weakened unnoticed.
SAMPLE = [
    "sliding-reset-keeps-token-count",
    "select-skipped-when-batch-size-is-kept",
    "saved-theta-replaced-by-default",
    "llama-scale-ignores-head-dim",
    "rejected-draft-resampled-from-target",
    "chunked-prefill-drops-positions",
    "sdpa-padding-check-reads-first-column",
    "window-mask-forgets-packing",
    "qwen2-norm-squares-in-half",
    "longrope-switches-one-token-early",
    "checkpointing-redraws-dropout",
    "qwen2-norm-variance-detached",
]


@pytest.mark.slow
def test_a_sample_of_planted_faults_is_caught(tmp_path):
    command = [
        sys.executable,
        "-m",
        "tools",
        "faults",
        *SAMPLE,
        "--seeds",
        "0",
        "--profile",
        "quick",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert f"of {len(SAMPLE)} faults, quick caught {len(SAMPLE)}" in done.stdout, done.stderr


def test_every_invariant_has_words_for_its_failure():
    checks = Catalog().select(None, [*EVERY, *OTHERS], all_own=False, with_tokenizers=True)
    assert {parse_id(check.id).invariant for check in checks} <= wording.tables()["broken"].keys()
