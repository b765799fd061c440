"""Time a command as a user calls it, and watch the memory of the processes that it starts."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tconform.support.errors import Unusable

SAMPLE_EVERY = 0.25  # seconds


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_memory: int  # resident bytes of the largest process that the command started


def timed(
    command: Sequence[str], folder: Path, cores: int, expect: int, environment: dict[str, str]
) -> Timing:
    usable = sorted(os.sched_getaffinity(0))
    if len(usable) < cores:
        raise Unusable(f"the benchmark needs {cores} cores")
    pinned = ["taskset", "--cpu-list", ",".join(map(str, usable[:cores])), *command]
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            pinned, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
        while process.poll() is None:
            with suppress(psutil.Error):  # it has just ended
                started = psutil.Process(process.pid).children(recursive=True)
                peak = max([peak, *(child.memory_info().rss for child in started)])
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_EVERY)
        seconds = time.perf_counter() - start
        if process.returncode != expect:
            output.seek(0)
            said = output.read().decode(errors="replace").strip()[-300:]
            raise Unusable(f"{' '.join(command[1:])} exited with {process.returncode}: {said}")
    return Timing(seconds, peak)
