"""Snapshots of source trees."""

from concurrent.futures import ThreadPoolExecutor

from tconform.builds import trees


def test_snapshots_made_at_once_share_each_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TCONFORM_CACHE", str(tmp_path))
    shared = {f"transformers/{number}.py": b"%d" % number for number in range(500)}
    versions = [shared | {"setup.py": b"version %d" % number} for number in range(6)]
    with ThreadPoolExecutor(len(versions)) as pool:
        folders = [snapshot.path for snapshot in pool.map(trees.snapshot_of, versions)]
    for path, content in shared.items():
        assert (folders[0] / path).read_bytes() == content
        assert len({(folder / path).stat().st_ino for folder in folders}) == 1
