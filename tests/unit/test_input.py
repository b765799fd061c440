"""What people type, and the files that they write."""

import json
import threading
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tconform import cli
from tconform.builds import overlays, specs
from tconform.builds.index import Index
from tconform.models import own_config
from tconform.models.reading import read
from tconform.results import accept
from tconform.results.blocking import Judge
from tconform.results.migration import with_reasons
from tconform.results.outcomes import Outcome
from tconform.results.plugin_answer import specifier
from tconform.results.schema import Difference
from tconform.support.cache import verified_folder
from tconform.support.errors import Unusable
from tconform.support.paths import FIXTURES

LISTED = "4.40.0 4.40.2 4.41.2 4.42.3 4.42.4 4.46.0 4.46.3 5.0.0rc1 5.0.0"


@pytest.fixture
def index(monkeypatch, tmp_path):
    monkeypatch.setenv("TCONFORM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Index, "_fetched", lambda _: {v: v == "4.46.0" for v in LISTED.split()})
    return Index()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("4.40", "4.40.2"),
        ("v4.42.3", "4.42.3"),
        ("==4.42.3", "4.42.3"),
        ("transformers==4.42.3", "4.42.3"),
        ("4.42.*", "4.42.4"),
        ("4.40, 4.42,", "4.40.2 4.42.4"),
        ("4.46.0", "4.46.0"),
        ("5.0.0rc1", "5.0.0rc1"),
        ("4.41..latest", "4.41.2 4.42.4 4.46.3 5.0.0"),
        ("4.42.3..4.46", "4.42.3 4.42.4 4.46.3"),
    ],
)
def test_specs(index, typed, meant):
    assert [spec.name for spec in specs.parse([typed], index)] == meant.split()


def test_a_checkout_named_like_a_release_is_not_mistaken_for_it(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (package := tmp_path / "v5/src/transformers").mkdir(parents=True)
    assert specs.parse_one("v5", index).name == "5.0.0"
    (package / "__init__.py").touch()
    with pytest.raises(Unusable, match=r"write \./v5"):
        specs.parse_one("v5", index)
    assert specs.parse_one("./v5", index).package == package


def test_a_wheel_rebuilt_under_its_name_is_installed_anew(index, tmp_path):
    def release_with(code):
        with zipfile.ZipFile(tmp_path / "transformers-9.0.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("transformers/__init__.py", code)
            info = "transformers-9.0.0.dist-info"
            metadata = "Metadata-Version: 2.1\nName: transformers\nVersion: 9.0.0\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        folder = overlays.release_folder(Version("9.0.0"), Index(tmp_path)).path
        return (folder / "transformers/__init__.py").read_text()

    assert [release_with(code) for code in ("first", "again")] == ["first", "again"]
    assert not overlays.is_installed(Version("9.0.0"), index)  # so it never stands for the index's


def test_every_patch_leaves_out_yanked_releases(index):
    found = specs.parse(["4.42..4.46"], index, every_patch=True)
    assert [spec.name for spec in found] == ["4.42.3", "4.42.4", "4.46.3"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["matrix", "4.42.9"], "nearest release is 4.42.4"),
        (["matrix", "4.4"], "did you mean 4.40"),
        (["matrix", "4.46..4.42"], "reversed"),
        (["matrix", "~=4.43"], "is not a release"),
        (["matrix", "."], "holds neither"),
        (["matrix", "4.42", "-k", "nonesuch"], "selects no check"),
        (["matrix", "4.42", "-k", "a and"], "cannot read the expression"),
        (["matrix", "--dtype", "int8"], "not one of"),
        (["matrix", "--wheelhouse", "."], "no transformers wheel"),
        (["matrix", "--plugin", "nonesuch.py"], "no plug-in file"),
        (["gate", "4.40..4.42"], "names 3 builds"),
        (["gate", "git+file://me:secret@/nowhere@main"], "could not fetch"),
        (["gate", "git+file://me:secret,secret@/nowhere@main"], "could not fetch"),
        (["gate", "git+file://me:secret/secret@/nowhere@main"], "%2F"),
        (["gate", "git+file:///nowhere?token=secret,secret@main"], "could not fetch"),
        (["gate", "4.42", "--config", ""], "empty"),
        (["report", "reports/latest", "other"], "would replace"),
        (["bisect", "--good", "4.42"], "--bad"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(
    index, monkeypatch, tmp_path, capsys, arguments, complaint
):
    monkeypatch.chdir(tmp_path)
    assert cli.main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert "secret" not in line


def test_cuda_without_a_gpu_is_no_pass(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tconform.workflows.session.gpu", lambda: None)
    assert cli.main(["gate", "4.43", "--device", "cuda"]) == 2
    assert "no GPU" in capsys.readouterr().err


def test_an_index_out_of_reach(tconform, tmp_path):
    nothing_there = (tmp_path / "index").as_uri()
    run = tconform("matrix", "latest", UV_DEFAULT_INDEX=f"{nothing_there}?token=secret")
    assert "secret" not in run.err
    assert (run.code, len(run.err.splitlines())) == (2, 1)
    assert "out of reach" in run.err


@pytest.mark.parametrize(("text", "complaint"), [("def load(:", "line 1"), ("x = 1", "no load")])
def test_a_plugin_that_cannot_work(tmp_path, capsys, text, complaint):
    (tmp_path / "mine.py").write_text(text)
    assert cli.main(["matrix", "--plugin", str(tmp_path / "mine.py")]) == 2
    assert complaint in capsys.readouterr().err


def test_out_never_replaces_a_file_of_the_users(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    assert cli.main(["matrix", "--out", str(tmp_path)]) == 2
    assert "not written by tconform" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "mine"


def test_an_interrupted_folder_is_made_again_and_only_once(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verified_folder(tmp_path / "overlay", interrupted)
    fills = []
    threads = [
        threading.Thread(target=verified_folder, args=(tmp_path / "overlay", fills.append))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(fills), list((tmp_path / "overlay").iterdir())) == (1, [])


def test_stand_ins_are_for_missing_wheels_only():
    def failing_with(message, pin="tokenizers<0.20", python="3.13"):
        def obtain(wanted):
            if pin in wanted:
                raise Unusable(message)

        return overlays.with_stand_ins([pin, "regex"], obtain, Version(python))

    assert failing_with("No solution found") == ["tokenizers>=0.21,<0.22 for tokenizers<0.20"]
    with pytest.raises(Unusable):
        failing_with("connection refused")
    with pytest.raises(Unusable):
        failing_with("No solution found", pin="tokenizers>=0.19,<0.2")
    with pytest.raises(Unusable):
        failing_with("No solution found", python="3.11")


def test_an_accept_file_covers_only_what_it_says(tmp_path):
    file = tmp_path / "accept.toml"
    text = '[[accept]]\r\nreason = "moved"\r\nbecomes = "unsupported"\r\n'
    text += 'checks = ["cache/*[llama-*]"]\r\n'
    file.write_text(text, encoding="utf-8-sig", newline="")

    def reason(check, now):
        found = Difference(check, 0, "x", "removed", Outcome("x", "pass"), Outcome("x", now))
        return Judge(accept.load(file)).rule(found).accepted

    assert reason("cache/sink[llama-eager]", "unsupported") == "moved"
    assert reason("cache/sink[llama-eager]", "wrong") is None
    assert reason("cache/sink[opt-eager]", "unsupported") is None
    file.write_text(text.replace("moved", " "))
    with pytest.raises(Unusable, match="no reason"):
        accept.load(file)


@given(chosen=st.sets(st.sampled_from(LISTED.split()), min_size=1))
def test_a_specifier_admits_exactly_the_releases_that_passed(chosen):
    known = list(map(Version, LISTED.split()))
    written = SpecifierSet(specifier(sorted(map(Version, chosen)), known), prereleases=True)
    assert {str(v) for v in [*known, Version("9.0")] if v in written} == chosen


def published(name):
    return json.loads((FIXTURES / "configs" / f"{name}.json").read_bytes())


def shrunk(config):
    return own_config.shrink(config, "mine").config.shrunk


def test_shrinking_keeps_the_behaviour():
    llama = read(json.loads(shrunk(published("llama-3.1-8b"))))
    assert (llama.heads // llama.kv_heads, llama.theta, llama.rope.kind) == (4, 500000, "llama3")
    assert llama.max_positions / llama.trained_length == 16
    assert read(json.loads(shrunk(published("mistral-7b-v0.1")))).spans == {4}
    assert read(json.loads(shrunk(published("qwen2.5-7b-yarn")))).spans == {None}
    opt = read(json.loads(shrunk(published("opt-350m"))))
    assert (opt.pre_norm, opt.embed_dim) == (False, 10)


def test_a_config_as_people_save_it(tmp_path):
    clean = published("llama-3.1-8b")
    messy = clean | {"rope_theta": 500000, "head_dim": None, "notes": [1], "num_hidden_layers": 126}
    text = json.dumps({"model_type": "llava", "text_config": messy}, indent=2).replace("\n", "\r\n")
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig", newline="")
    assert shrunk(own_config.fetch(str(tmp_path))) == shrunk(clean)
    (tmp_path / "config.json").write_text('{\n  "a": 1,,\n}')
    with pytest.raises(Unusable, match="line 2, column 10"):
        own_config.fetch(str(tmp_path))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"rope_scaling": {"type": "mrope"}}, "mrope"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "twist": 1}}, "twist"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Description"}}, "auto_map"),
        ({"model_type": "phi3", "rope_scaling": None, "auto_map": {}}, "auto_map"),
        ({"head_dim": 0}, "head_dim"),
        ({"rope_scaling": {"rope_type": ["yarn"]}}, "rope_type"),
        ({"rope_parameters": {"full_attention": [1]}}, "full_attention"),
        ({"num_attention_heads": "many"}, "num_attention_heads"),
    ],
)
def test_what_the_reference_lacks_is_refused_by_name(change, named):
    with pytest.raises(Unusable, match=named):
        shrunk(published("llama-3.1-8b") | change)


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("accept.toml", "a = " + "[" * 5000, ["gate", "4.43.4", "--accept", "accept.toml"]),
        ("pyproject.toml", "a = " + "[" * 5000, ["matrix"]),
        ("r.json", '{"a":' + "[" * 10**6, ["report", "r.json"]),
        ("c.json", '{"a":' + "[" * 600 + "]" * 600 + "}", ["matrix", "--config", "c.json"]),
    ],
    ids=["accept", "settings", "results", "config"],
)
def test_a_deeply_nested_file(tmp_path, monkeypatch, capsys, name, text, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text)
    assert cli.main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "nested too deeply" in line


def test_a_cache_that_cannot_be_written_to(tconform):
    run = tconform("matrix", "4.43.4", TCONFORM_CACHE="/proc/self")
    (line,) = run.err.splitlines()
    assert (run.code, "/proc/self/tconform" in line, "TCONFORM_CACHE" in line) == (2, True, True)


def test_an_accepted_exception_accepts_no_other_failure(tmp_path):
    def crash(detail):
        now = with_reasons(Outcome("x", "crash", detail=detail, raised_in="a.py:forward"))
        return Difference("a[llama]", 0, "x", "regressed", Outcome("x", "pass"), now)

    def accepted(text):
        (tmp_path / "accept.toml").write_text(text)
        entries = accept.load(tmp_path / "accept.toml")
        details = ("KeyError: x", "TypeError: x", "WorkerDied: the process was killed by SIGSEGV")
        return [bool(Judge(entries).rule(crash(detail)).accepted) for detail in details]

    first_form = '[[accept]]\nreason = "r"\nbecomes = "crash"\nchecks = ["*"]\n'
    assert accepted(first_form) == [True, True, False]
    assert accepted(first_form + 'failures = ["KeyError in forward"]') == [True, False, False]
