"""The cache drops what was used longest ago, and never from under a running job."""

import os

import pytest

from tconform.cli import main
from tconform.support import cache, cache_limit


@pytest.fixture
def three_files(monkeypatch, tmp_path):
    monkeypatch.setenv("TCONFORM_CACHE", str(tmp_path))
    monkeypatch.setenv("TCONFORM_CACHE_GIB", f"{2500 / 2**30:.12f}")
    files = [cache.cache_folder("bytecode") / name for name in "abc"]
    for age, file in enumerate(files):
        cache.save_bytes(file, bytes(1000))
        os.utime(file, (age, age))
    return files


def test_the_least_recently_used_goes_first(three_files):
    with cache_limit.in_use():
        cache.load_bytes(three_files[0])
    assert [file.exists() for file in three_files] == [True, False, True]


def test_nothing_is_dropped_beside_a_running_job(three_files, capsys):
    with cache_limit.in_use():
        with cache_limit.in_use():
            pass
        assert main(["cache", "prune"]) == 2
        assert "another run is using the cache" in capsys.readouterr().err
        assert all(file.exists() for file in three_files)
    assert not three_files[0].exists()
