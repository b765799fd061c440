"""Files that version 0.1.0 wrote or read still open, and mean the same."""

import json
from pathlib import Path

from tconform import cli
from tconform.results import accept, schema
from tconform.results.blocking import Judge, blocks
from tconform.results.grouping import compare_all
from tconform.running.cases import Cases
from tconform.running.catalog import Catalog
from tconform.support.settings import settings_in

RELEASED = Path(__file__).parents[1] / "released"


def summary(results):
    return {(c.kind, c.title, *c.checks) for c in results.causes if c.blocking}


def test_results_give_the_same_changes_when_compared_anew():
    saved, again = (schema.load(RELEASED) for _ in range(2))
    compare_all(again)
    assert [(c.check, c.kind) for c in again.changes] == [(c.check, c.kind) for c in saved.changes]
    # More blocks than used to: a failure that gets clearly worse, and a new feature that fails.
    assert summary(saved) <= summary(again)
    assert {kind for kind, *_ in summary(again) - summary(saved)} <= {"changed", "added"}
    reasons = {
        o.reason
        for s in saved.subjects
        for c in s.checks
        for r in c.cases.values()
        for o in r.outcomes
    }
    assert reasons >= {"exception", "died", "lacked", "refused", "set-up"}


def test_results_are_rendered_whole(tmp_path):
    assert cli.main(["report", str(RELEASED), "--out", str(tmp_path)]) == 0
    assert schema.load(tmp_path) == schema.load(RELEASED)
    assert (
        json.loads((RELEASED / "results.json").read_bytes())["verdict"]
        in (tmp_path / "index.html").read_text()
    )


def test_their_cases_are_still_drawn_but_for_their_variations():
    cases = Cases(Catalog(), 0)
    for check in schema.load(RELEASED).subjects[0].checks:
        for number, drawn in zip(check.digests, cases.drawn(check.id, check.digests), strict=True):
            is_varied = bool(drawn.traits & {"past", "call_spelling"})
            assert (drawn.digest == check.digests[number]) != is_varied


def test_the_printed_accept_entries_still_accept_all_but_a_dead_process():
    results = schema.load(RELEASED)
    assert blocks(results)
    compare_all(results, Judge(accept.load(RELEASED / "accept.toml")))
    assert {cause.example.now.reason for cause in results.causes if cause.blocking} == {"died"}


def test_settings(tmp_path):
    table = (
        'plugin = "p.py"\nwith = ["a"]\nreleases = "4.43"\nfamily = "opt"\nk = "x"\nconfig = "c"'
    )
    (tmp_path / "pyproject.toml").write_text(f"[tool.tconform]\n{table}")
    found = settings_in(tmp_path)
    assert (found.plugin, found.with_, found.releases) == ("p.py", ["a"], "4.43")
    assert (found.family, found.k, found.config, found.suite) == ("opt", "x", "c", None)
