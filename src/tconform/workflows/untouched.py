"""Find the cases that an edit cannot touch, by their footprints on the baseline."""

from array import array

from tconform.builds.build import Build
from tconform.builds.changes import changed_files
from tconform.running.process import Subject
from tconform.running.runner import CaseKey, Runner
from tconform.support.functions import changed_bodies


def changed_functions(baseline: Build, candidate: Build) -> set[int] | None:
    """Return their numbers, if the builds differ only within the bodies of functions."""
    files, changed = changed_files(baseline, candidate), set[int]()
    is_in_both = baseline.files.keys() & candidate.files.keys()
    if not (files and all(file.endswith(".py") and file in is_in_both for file in files)):
        return None
    for file in files:
        before, after = ((build.package / file).read_bytes() for build in (baseline, candidate))
        if (bodies := changed_bodies(before, after, file)) is None:
            return None
        changed |= bodies
    return changed


def untouched_cases(runner: Runner, baseline: Subject, changed: set[int]) -> set[CaseKey]:
    return {
        case
        for case, footprint in runner.footprints.get(baseline, {}).items()
        if changed.isdisjoint(array("H", footprint))
    }
