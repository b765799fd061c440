"""The benchmark's rows. Each runs real commands, and gives its figure beside its target."""

import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from msgspec.structs import replace
from packaging.version import Version

from tconform.builds.build import prepare
from tconform.builds.index import Index
from tconform.builds.specs import Release
from tconform.models.families import FAMILIES, USUAL
from tconform.results import schema
from tconform.support.cache import cache_folder
from tconform.support.cache_limit import size_of
from tconform.support.files import to_json
from tools import edits
from tools.stopwatch import Timing, timed

GB = 10**9
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The groups of planted faults that the gate catches without exception.
TUNED = ("cache", "checkpoint", "forward", "generate", "mask", "precision", "rope", "training")
FEW_CHECKS = "llama-greedy or llama-static and not compiled"


@dataclass(frozen=True)
class Row:
    work: str
    figure: float
    unit: str
    target: float | None = None
    timing: Timing | None = None
    more_is_better: bool = False

    @property
    def missed(self) -> bool:
        sign = -1 if self.more_is_better else 1
        return self.target is not None and sign * self.figure > sign * self.target


@dataclass
class Bench:
    folder: Path
    index: Index
    repository: Path | None
    fault_count: int | None

    @cached_property
    def f(self) -> float:
        self._import()  # which may have to compile
        return _median([self._import() for _ in range(3)]).seconds

    def matrix(self) -> Iterator[Row]:
        first_run = self._cache_with("releases", "dependencies", "bytecode", "index")
        cold = self._run("matrix", "latest", cores=1, cache=first_run)
        yield self._in_f("`matrix latest`, one core, no cases drawn yet", cold)
        self._run("matrix", "latest")
        # A shared machine drifts by more than this row's margin, so each run gets its own F.
        rounds = [
            (self._import(), self._run("matrix", "latest", "--fresh", cores=1)) for _ in range(5)
        ]
        ratio = median(run.seconds / f.seconds for f, run in rounds)
        timing = _median([run for _, run in rounds])
        yield Row("`matrix latest --fresh`, one core, median of 5", ratio, "F", 5, timing)

    def architectures(self) -> Iterator[Row]:
        every = ("matrix", "latest", "--family", "all")
        self._run(*every)  # which draws the cases and drafts the tiny models
        timing = self._run(*every, "--fresh", cores=1)
        yield self._in_f("`matrix latest --family all --fresh`, one core", timing, 30)
        yield Row("a worker's memory over all architectures", timing.peak_memory / GB, "GB", 1)

    def default(self) -> Iterator[Row]:
        self._run("matrix", "--no-explain")
        plain, whole = (self._run("matrix", "--fresh", *more) for more in (["--no-explain"], []))
        yield self._in_f("`matrix --fresh`, five distant releases, two cores", whole)
        yield Row("that against `--no-explain`", whole.seconds / plain.seconds, "times", 1.3)

    def gate(self) -> Iterator[Row]:
        timing, growth = self._gate_twice("llama-eager-scales-queries-first")
        yield self._in_f("`gate` on an edit of Llama, baseline present, two cores", timing, 3)
        yield Row("what that adds to the cache", growth / 10**6, "MB", 100)

    def shared(self) -> Iterator[Row]:
        timing, growth = self._gate_twice("static-cache-writes-through-view")
        yield self._in_f("`gate` on an edit of shared code, baseline present", timing, 35)
        yield Row("what that adds to the cache", growth / 10**6, "MB", 100)

    def model(self) -> Iterator[Row]:
        baseline, candidate = self._newest_minors(2)
        command = ("gate", candidate, "--baseline", baseline, "--model", SMALL_MODEL)
        self._run(*command, "-k", "forward/")  # which downloads it
        timing = self._run(*command, "--fresh")
        yield self._in_f("`gate --model` on a 135M checkpoint, two cores", timing, 15)

    def reading(self) -> Iterator[Row]:
        advice = _median([self._run("advise", "4.44", "4.57") for _ in range(3)])
        yield Row("`advise`", advice.seconds, "s", 0.5)
        self._run("matrix", "latest", "--family", "all", "--out", "all")
        results = schema.load(self.folder / "all")
        results.subjects = [replace(results.subjects[0], name=f"copy {n}") for n in range(10)]
        (self.folder / "ten.json").write_bytes(to_json(results))
        report = self._run("report", "ten.json")
        yield Row("`report` on every architecture by ten builds", report.seconds, "s", 5)

    def fail_fast(self) -> Iterator[Row]:
        faults = [e for e in edits.load(list(TUNED)) if e.family in {None, *USUAL}]
        count = min(self.fault_count or len(faults), len(faults))
        faults = [faults[len(faults) * number // count] for number in range(count)]
        for release in {fault.release for fault in faults}:
            self._run("matrix", release, "--profile", "full")
        timings = [
            self._run("gate", self._edited_tree(fault), "--fail-fast", expect=1) for fault in faults
        ]
        yield self._in_f(f"with `--fail-fast`, median of {count} faults", _median(timings), 2)

    def releases(self) -> Iterator[Row]:
        eight = self._newest_minors(8)
        self._run("matrix", *eight, "-k", "forward/ and llama-eager", "--no-explain")
        self._run("matrix", eight[-1])
        one = self._run("matrix", eight[-1], "--fresh", cores=1)
        alone, paired = (self._run("matrix", *eight, "--fresh", cores=n) for n in (1, 2))
        further = Timing((alone.seconds - one.seconds) / 7, alone.peak_memory)
        yield self._in_f("each further release in a matrix, one core", further, 4)
        gain = alone.seconds / paired.seconds
        yield Row("two cores against one, on 8 releases", gain, "times", 1.8, paired, True)
        stored = self._run("matrix", *eight)
        yield self._in_f("that matrix again, its results all present", stored, 0.5)

    def bisect(self) -> Iterator[Row]:
        ends = ("--good", "4.36", "--bad", "latest", "-k", "late_option and llama-edit")
        self._run("matrix", "latest", *ends[-2:])
        timing = self._run("bisect", *ends, cache=self._cache_with("cases", "index", "downloads"))
        yield self._in_f("`bisect -k` from 4.36 to the newest, overlays absent", timing, 10)

    def commit(self) -> Iterator[Row]:
        if self.repository:
            ends = ("--good", "4.42.4", "--bad", "4.43.0", "-k", "sink and qwen2")
            self._run("matrix", "4.42.4", "4.43.0", *ends[-2:], "--no-explain")
            cache = self._cache_with("cases", "index", "releases", "dependencies")
            timing = self._run("bisect", *ends, "--repo", str(self.repository), cache=cache)
            yield self._in_f("`bisect` from 4.42.4 to the commit in 4.43.0", timing, 6)

    def scale(self) -> Iterator[Row]:
        selection = ("matrix", "latest", "-k", FEW_CHECKS, "--fresh", "--profile")
        cache = self._cache_with("releases", "dependencies", "bytecode", "index")
        few, many = (self._run(*selection, p, cores=1, cache=cache) for p in ("full", "deep"))
        yield Row("a worker's memory, at ten times the cases", many.peak_memory / GB, "GB", 1.5)
        yield Row("that against the usual cases", many.peak_memory / few.peak_memory, "times", 1.1)
        yield Row("time for ten times the cases", many.seconds / few.seconds, "times", 11, many)
        twenty, checks = self._newest_minors(20), ("-k", "forward/ and llama", "--fresh")
        self._run("matrix", *twenty, "-k", "forward/ and llama-eager")
        few, many = (self._run("matrix", *twenty[-count:], *checks) for count in (2, 20))
        yield Row("time for ten times the releases", many.seconds / few.seconds, "times", 11, many)

    def _import(self) -> Timing:
        """Time a fresh Python that imports torch and the four model classes, which gives F."""
        newest = prepare(Release(self.index.releases[-1]), self.index)
        classes = ", ".join(f"{FAMILIES[family].classes}ForCausalLM" for family in USUAL)
        command = [sys.executable, "-P", "-c", f"import torch; from transformers import {classes}"]
        path = os.pathsep.join(map(str, newest.folders))
        environment = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
        return timed(command, self.folder, 2, 0, environment)

    def _run(
        self, *arguments: str, cores: int = 2, expect: int = 0, cache: Path | None = None
    ) -> Timing:
        command = [sys.executable, "-P", "-m", "tconform", *arguments]
        moved = {"TCONFORM_CACHE": str(cache)} if cache else {}
        return timed(command, self.folder, cores, expect, moved)

    def _gate_twice(self, harmless: str) -> tuple[Timing, int]:
        """Time the second gate on this edit, and count the bytes that it adds to the cache."""
        (edit,), cache = edits.load([harmless]), cache_folder("index").parent
        self._run("gate", self._edited_tree(edit))
        before = size_of(cache, set())
        return self._run("gate", self._edited_tree(edit)), size_of(cache, set()) - before

    def _in_f(self, work: str, timing: Timing, target: float | None = None) -> Row:
        return Row(work, timing.seconds / self.f, "F", target, timing)

    def _newest_minors(self, count: int) -> list[str]:
        return list({v.release[:2]: str(v) for v in self.index.releases}.values())[-count:]

    def _cache_with(self, *parts: str) -> Path:
        """Return a new cache that has only these parts of the usual one."""
        cache = self.folder / uuid.uuid4().hex / "tconform"
        cache.mkdir(parents=True)
        for part in parts:
            (cache / part).symlink_to(cache_folder(part))
        return cache.parent

    def _edited_tree(self, edit: edits.Edit) -> str:
        """Copy the release, with the edit and with a comment that no earlier run has seen."""
        build, tree = prepare(Release(Version(edit.release)), self.index), self.folder / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        shutil.copytree(build.folders[0], tree, ignore=shutil.ignore_patterns("__pycache__"))
        file = tree / "transformers" / edit.file
        source = edits.edited_source(edit, file.read_text(encoding="utf-8"))
        file.write_text(f"{source}# {uuid.uuid4()}\n", encoding="utf-8")
        return str(tree)


def _median(timings: list[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "matrix": Bench.matrix,
    "architectures": Bench.architectures,
    "default": Bench.default,
    "gate": Bench.gate,
    "shared": Bench.shared,
    "model": Bench.model,
    "reading": Bench.reading,
    "fail-fast": Bench.fail_fast,
    "releases": Bench.releases,
    "bisect": Bench.bisect,
    "commit": Bench.commit,
    "scale": Bench.scale,
}
