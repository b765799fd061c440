"""Builds are what they claim to be, and nothing stored or inherited can make a verdict untrue."""

import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

FEW = ("-k", "forward/ and llama", "--profile", "quick", "--no-explain")
LLAMA = "transformers/models/llama/modeling_llama.py"


@pytest.fixture
def cache(tmp_path):
    """An empty cache, but for the downloads."""
    (folder := tmp_path / "project/cache/tconform").mkdir(parents=True)
    if (downloads := Path(os.environ["TCONFORM_CACHE"], "tconform/downloads")).exists():
        (folder / "downloads").symlink_to(downloads)
    return folder


@pytest.fixture
def tconform(tconform, cache):
    return lambda *words, **more: tconform(*words, TCONFORM_CACHE=str(cache.parent), **more)


def test_an_edit_of_the_users_install_does_not_reach_the_baseline(tconform, tmp_path):
    shared = {"UV_CACHE_DIR": str(tmp_path / "uv"), "UV_LINK_MODE": "hardlink"}
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "transformers==4.43.4"]
    subprocess.run([*install, "--target", tmp_path / "mine"], env=os.environ | shared, check=True)
    file = tmp_path / "mine" / LLAMA
    file.write_text(file.read_text().replace("(-x2, x1)", "(x2, x1)"))
    assert tconform("gate", "mine", *FEW, **shared).code == 1


@pytest.mark.slow
def test_uv_settings_do_not_swap_the_release(tconform, tmp_path, cache):
    (tmp_path / "override.txt").write_text("transformers==4.42.4")
    settings = '[tool.uv]\noverride-dependencies = ["transformers==4.42.4"]'
    (cache.parents[1] / "pyproject.toml").write_text(settings)
    run = tconform("matrix", "4.43.0", *FEW, UV_OVERRIDE=str(tmp_path / "override.txt"))
    assert [subject["version"] for subject in run.results["subjects"]] == ["4.43.0"]


@pytest.mark.slow
def test_damaged_builds_and_files_are_made_again(tconform, tree, cache, tmp_path):
    shutil.copytree(tree.folder, tmp_path / "sound")
    tree.break_rope()
    assert tconform("gate", "sound", *FEW).code == 0
    for part in ("releases", "trees"):
        (file,) = cache.glob(f"{part}/*/{LLAMA}")
        file.unlink()
    assert [tconform("gate", t, *FEW, "--fresh").code for t in ("sound", tree.folder)] == [0, 1]

    for part in cache.iterdir():
        if part.name not in {"releases", "trees", "dependencies", "downloads"}:
            for file in filter(Path.is_file, part.rglob("*")):
                os.truncate(file, file.stat().st_size // 2)
    assert [tconform("gate", t, *FEW).code for t in ("sound", tree.folder)] == [0, 1]


def test_the_callers_variables_do_not_reach_a_worker(tconform):
    run = tconform("matrix", "4.43.4", *FEW, USE_TF="1")
    assert set(run.statuses("4.43.4").values()) == {"pass"}


def test_a_token_in_a_requirement_is_in_no_report(tconform, tmp_path):
    wheel = tmp_path / "mine-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr(
            "mine-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n"
        )
        files.writestr("mine-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr("mine-1.0.dist-info/RECORD", "")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{wheel.name}?token=SECRET"
        run = tconform("matrix", "4.43.4", *FEW, "--with", f"mine @ {url}")
        server.shutdown()
    assert run.code == 0, run.err
    reports = [file.read_text() for file in (tmp_path / "reports/latest").iterdir()]
    assert not any("SECRET" in text for text in [run.out, run.err, *reports])


@pytest.mark.slow
def test_names_that_are_not_utf_8(tconform_in, copy_of_release, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    tree = copy_of_release(folder / folder.name)
    tree.append(f"{folder.name}.py", "")
    tree.break_rope()
    run = tconform_in(folder, "gate", folder.name, *FEW[:-1], TCONFORM_CACHE=str(folder))
    if sys.version_info >= (3, 12):
        assert (run.code, "is not UTF-8" in run.err) == (2, True)
        run = tconform_in(folder, "gate", folder.name, *FEW[:-1])
    assert (run.code, run.err.count("Traceback")) == (1, 0)
