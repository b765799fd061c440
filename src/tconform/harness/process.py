"""Start a process beside a subject, with bounded time and output, and never leave it behind."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import msgspec

from tconform.errors import without_credentials
from tconform.harness.builds import Build
from tconform.protocol import Launch

OUTPUT_LIMIT = 256 * 2**20
KEPT_OUTPUT = 4096
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONOPTIMIZE": "",
}


@dataclass(frozen=True)
class Subject:
    build: Build
    device: str = "cpu"
    dtype: str = "float32"
    plugin: Path | None = None
    shares_host: bool = False  # a plug-in, and so its control, may use the user's own packages

    @property
    def control(self) -> "Subject":
        return replace(self, plugin=None)

    def launch(self, time_limit: int, families: tuple[str, ...] = ()) -> Launch:
        return Launch(
            package=str(self.build.package),
            own_folders=list(map(str, self.build.folders)),
            substituted=bool(self.build.substitutions),
            device=self.device,
            dtype=self.dtype,
            families=families,
            plugin=str(self.plugin) if self.plugin else None,
            shares_host=self.shares_host,
            time_limit=time_limit,
        )


def command(module: str, launch: Launch, *arguments: str) -> list[str]:
    # -P keeps the working folder, which may hold a transformers, off the path.
    return [sys.executable, "-P", "-m", module, msgspec.json.encode(launch).decode(), *arguments]


def environment(launch: Launch) -> dict[str, str]:
    path = filter(None, [*launch.own_folders, os.environ.get("PYTHONPATH")])
    return os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(path)}


def interrupt(*_: object) -> None:
    """Handle Ctrl-C by ending every process, so that no thread is left waiting for one."""
    Process.interrupted = True
    for process in list(Process.running):
        process.kill()
    raise KeyboardInterrupt


class Process:
    running: ClassVar[set["Process"]] = set()
    interrupted = False

    def __init__(self, module: str, launch: Launch, argument: str, inherits: tuple[int, ...] = ()):
        if self.interrupted:
            raise KeyboardInterrupt
        self._scratch = tempfile.TemporaryDirectory(prefix="tconform-", ignore_cleanup_errors=True)
        self._process = subprocess.Popen(
            command(module, launch, argument),
            env=environment(launch) | {"TMPDIR": self._scratch.name},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=inherits,
            start_new_session=True,
        )
        self.running.add(self)
        self.printed, self._tail = 0, b""
        self._drain = threading.Thread(target=self._read_output, daemon=True)
        self._drain.start()

    @property
    def last_line(self) -> str:
        lines = self._tail.decode(errors="replace").strip().splitlines()
        return without_credentials(lines[-1].strip())[:300] if lines else ""

    @property
    def flooded(self) -> bool:
        return self.printed > OUTPUT_LIMIT

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if the process is still running after so long."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.running.discard(self)
        self._process.wait()
        self._drain.join(5)
        self._scratch.cleanup()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), 2**16):
                self.printed += len(chunk)
                self._tail = (self._tail + chunk)[-KEPT_OUTPUT:]
                if self.flooded:
                    self.kill()
