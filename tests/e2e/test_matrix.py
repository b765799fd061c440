"""The matrix, on real releases."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tconform.support.paths import FIXTURES, ROOT

EVICTING = "cache/sink_equals_the_kept_tokens[{}-eager-generate]"


@pytest.fixture(scope="module")
def sinks(tconform_in, tmp_path_factory):
    return tconform_in(
        tmp_path_factory.mktemp("sinks"), "matrix", "4.42.4", "4.43.0", "4.45", "-k", "sink"
    )


def kinds(run, after, check):
    return {
        c["kind"] for c in run.results["changes"] if c["after"] == after and check in c["check"]
    }


def test_sink_cache_regressed_in_two_ways(sinks):
    assert sinks.code == 0
    for family, status in [("qwen2", "crash"), ("llama", "wrong"), ("mistral", "wrong")]:
        assert "regressed" in kinds(sinks, "4.43.0", EVICTING.format(family))
        assert sinks.statuses("4.43.0")[EVICTING.format(family)] == status
    # The fault on the step that fills the cache is on both sides, and has hidden nothing.
    assert sinks.statuses("4.42.4")[EVICTING.format("llama")] == "wrong"
    step = [cause for cause in sinks.results["causes"] if cause["after"] == "4.43.0"]
    silent, raising = (cause["title"] for cause in step if cause["kind"] == "regressed")
    assert ("gives wrong logits" in silent, "IndexError" in raising) == (True, True)
    assert sinks.out.index(silent) < sinks.out.index(raising)


def test_a_crash_that_became_a_wrong_answer_is_changed_and_not_fixed(sinks):
    found = kinds(sinks, "4.45.2", "sink_equals_the_kept_tokens[qwen2")
    assert "changed" in found
    assert "fixed" not in found
    assert "fixed" not in sinks.out


def test_the_reports_are_written(sinks):
    folder = sinks.folder / "reports/latest"
    suites = ElementTree.parse(folder / "junit.xml").getroot()
    assert [suite.get("name") for suite in suites] == ["4.42.4", "4.43.0", "4.45.2"]
    assert "IndexError" in (folder / "summary.md").read_text()
    environment = sinks.results["subjects"][0]["environment"]
    has_a_stand_in = any("numpy" in swap for swap in environment.get("substitutions", []))
    assert environment["packages"]["numpy"].startswith("2." if has_a_stand_in else "1.")


def test_merged_shards_equal_one_run_and_a_missing_one_is_named(sinks, tconform):
    for shard in (1, 2):
        arguments = ("-k", "sink", "--no-explain", "--shard", f"{shard}/2", "--out", f"part{shard}")
        assert tconform("matrix", "4.42.4", "4.43.0", "4.45", *arguments).code == 0
    merged = tconform("report", "part2", "part1/results.json")
    assert merged.results["changes"] == sinks.results["changes"]
    assert [s["checks"] for s in merged.results["subjects"]] == [
        s["checks"] for s in sinks.results["subjects"]
    ]
    lacking = tconform("report", "part1")
    assert (lacking.code, "shard 2/2" in lacking.err) == (2, True)


def test_saved_runs_are_compared_only_on_the_same_cases(sinks, tconform):
    for release, seed in [("4.42.4", 0), ("4.43.0", 0), ("4.43.0", 1)]:
        tconform(
            "matrix",
            release,
            "-k",
            "kept_tokens and qwen2",
            "--seed",
            seed,
            "--out",
            f"{release}-{seed}",
        )
    assert "Qwen2 raises IndexError" in tconform("diff", "4.42.4-0", "4.43.0-0").out
    refused = tconform("diff", "4.42.4-0", "4.43.0-1")
    assert (refused.code, "different cases" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: text[:500], "truncated"),
        (lambda _: '{"tests": []}', "not a tconform results file"),
        (lambda text: text.replace('"format":1', '"format":2'), "format 2"),
    ],
)
def test_a_file_that_is_not_ours_to_read(sinks, tconform, tmp_path, spoil, complaint):
    (tmp_path / "r.json").write_text(
        spoil((sinks.folder / "reports/latest/results.json").read_text())
    )
    run = tconform("report", "r.json")
    assert (run.code, complaint in run.err) == (2, True)


def test_a_copy_shows_no_change_and_the_same_known_issues(tconform, tree):
    run = tconform("matrix", "4.43.4", tree.folder, "--family", "mistral", "--seed", 11)
    assert (run.code, run.results["changes"]) == (0, []), run.err
    assert run.results["subjects"][1]["name"] == str(tree.folder)
    release, copy = ([c.get("issues") for c in side["checks"]] for side in run.results["subjects"])
    assert release == copy
    assert "Under generate, a SinkCache gives wrong logits once it evicts" in run.results["issues"]


def test_a_worker_that_dies_or_hangs_costs_one_check(tconform, tree):
    tree.append(
        "models/opt/modeling_opt.py",
        "OPTModel.forward = OPTDecoder.forward = lambda *a, **k: __import__('ctypes').string_at(0)",
    )
    tree.append(
        "models/qwen2/modeling_qwen2.py",
        "Qwen2MLP.forward = lambda *a: __import__('time').sleep(999)",
    )
    run = tconform("matrix", tree.folder, "-k", "forward/ and eager", "--time-limit", 4)
    assert run.code == 0
    endings = {
        c["family"]: (c["status"], json.dumps(c["cases"]))
        for c in run.results["subjects"][0]["checks"]
    }
    assert [endings[family][0] for family in ("llama", "mistral", "opt", "qwen2")] == [
        "pass",
        "pass",
        "crash",
        "crash",
    ]
    assert "SIGSEGV" in endings["opt"][1]
    assert "time limit of 4 s" in endings["qwen2"][1]


@pytest.mark.slow
def test_qwen2s_window_comes_and_goes(tconform):
    releases = {"4.42.4": "wrong", "4.46.3": "pass", "4.48.3": "wrong", "4.49.0": "pass"}
    run = tconform("matrix", *releases, "-k", "window and qwen2", "--no-explain")
    assert {release: set(run.statuses(release).values()) for release in releases} == {
        r: {s} for r, s in releases.items()
    }


@pytest.mark.slow
def test_a_new_style_config_loses_its_theta_on_4_57(tconform, tmp_path):
    config = json.loads((FIXTURES / "configs/mistral-7b-v0.1.json").read_bytes())
    del config["rope_theta"]
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = tconform(
        "gate", "4.57", "--baseline", "5.27.1", "--config", "config.json", "-k", "forward/"
    )
    assert run.code == 1
    assert "loses its theta" in run.out


def test_plain_pytest_expects_known_issues_and_shrinks_anything_else(tconform, tree):
    known = tconform("conformance", "4.43.4", "-q", "-k", "exactly_its_window and eager")
    assert (known.code, "1 passed" in known.out, "1 xfailed" in known.out) == (0, True, True)
    tree.break_rope()
    broken = tconform("conformance", tree.folder, "-q", "-k", "logits_equal and llama and eager")
    assert (
        broken.code,
        "Falsifying" in broken.out or "Failing" in broken.out,
        "layers=1" in broken.out,
    ) == (1, True, True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_leaves_no_worker_and_no_report(tmp_path, how):
    def workers():
        return [
            p
            for p in Path("/proc").glob("[0-9]*")
            if _runs_in(p, tmp_path) and p.name != str(run.pid)
        ]

    arguments = ["matrix", "4.43.4", "--fresh", "--profile", "full", "--jobs", "2"]
    run = subprocess.Popen([sys.executable, "-m", "tconform", *arguments], cwd=tmp_path)
    try:
        wait_until(lambda: len(workers()) >= 2)
        run.send_signal(how)
        assert run.wait(30) != 0
    finally:
        run.kill()
    wait_until(lambda: not workers())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_full_disk_spoils_no_report_and_the_next_run_goes_on(tconform, tmp_path):
    def reports():
        return {file.name: file.read_bytes() for file in (tmp_path / "reports/latest").iterdir()}

    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    few, more = (("matrix", "4.43.4", "-k", k) for k in ("forward/ and opt", "forward/"))
    assert tconform(*few).code == 0
    before = reports()
    for arguments in (more, (*more, "--fresh")):
        command = [sys.executable, "-m", "tconform", *arguments]
        full = subprocess.run(
            command, cwd=tmp_path, preexec_fn=leave_little_room, capture_output=True, text=True
        )
        assert (full.returncode, len(full.stderr.splitlines())) == (2, 1), full.stderr
        assert reports() == before
    wait_until(lambda: not any(_runs_in(p, tmp_path) for p in Path("/proc").glob("[0-9]*")))
    assert len(tconform(*more).statuses("4.43.4")) == 12


def _runs_in(process, folder):
    try:
        return (process / "cwd").readlink() == folder
    except OSError:  # it has ended, or is someone else's
        return False


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_one_stall_is_no_regression(tconform, tree, tmp_path):
    once = f"__import__('pathlib').Path({str(tmp_path / 'once')!r})"
    stall = f"(-x2 if {once}.exists() else {once}.touch() or __import__('time').sleep(999))"
    tree.edit("models/llama/modeling_llama.py", "rotate_half", "-x2", stall)
    options = ("-k", "shifting and llama-eager", "--time-limit", 4, "--no-explain")
    run = tconform("matrix", "4.43.4", tree.folder, *options)
    assert ((tmp_path / "once").exists(), run.results["changes"]) == (True, [])


def test_cropping_to_a_length_is_checked_wherever_it_works(tconform):
    run = tconform("matrix", "5.15.1", "-k", "operations and llama-dynamic", "--profile", "full")
    assert "lacks crop to a length" not in json.dumps(run.results)
    assert "does not explain" not in run.out


@pytest.mark.slow
def test_plain_pytest_runs_the_suites_with_its_usual_plug_ins(tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", tmp_path]
    subprocess.run([*install, "transformers==4.47.1"], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for arguments in (
        ["pytest", "suites", "-p", "no:huggingface_hub"],
        ["pytest", "examples/own_suite", "-p", "no:huggingface_hub", "--noconftest"],
        ["tconform", "checks"],
    ):
        command = [sys.executable, "-m", *arguments, "-k", "logits_equal and llama or gpt2"]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    done = subprocess.run(
        [*command, "-k", "a and"], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
