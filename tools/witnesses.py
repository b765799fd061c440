"""Show that planted faults are faults: each witness passes on its release and fails on the copy."""

import tempfile
from argparse import Namespace
from pathlib import Path

from packaging.version import Version

from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.builds.overlays import accelerate_folder
from tconform.builds.specs import Release
from tconform.render.terminal import say
from tconform.running.process import Subject
from tconform.workflows.build_tests import ScriptTest
from tools import edits
from tools.edits import Edit

TIME_LIMIT = 20


def run(options: Namespace) -> int:
    index = Index()
    shown = [_shows(edit, index) for edit in edits.load(options.names) if edit.witness]
    say(f"{sum(shown)} of {len(shown)} witnesses show their fault")
    return int(not (shown and all(shown)))


def _shows(edit: Edit, index: Index) -> bool:
    folder = accelerate_folder(index).path if "Trainer" in edit.witness else None
    release = prepare(Release(Version(edit.release)), index)
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "witness.py")
        script.write_text(edit.witness, encoding="utf-8")
        test = ScriptTest(script, TIME_LIMIT, preloaded=True)
        before, after = (
            test(Subject(b, accelerate=folder)) for b in (release, edits.applied(edit, release))
        )
    say(f"{edit.name}: on the release {before}; on the copy {after}")
    return (before.verdict, after.verdict) == ("good", "bad")
