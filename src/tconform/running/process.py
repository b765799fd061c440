"""Start a process beside a subject, with bounded time and output, and never leave it behind."""

import os
import re
import signal
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from pathlib import Path
from typing import ClassVar

from tconform.builds.build import Build
from tconform.builds.overlays import ACCELERATE
from tconform.running import fork_servers
from tconform.running.host import host_digest
from tconform.running.protocol import Launch, Order, Preload
from tconform.support.errors import presentable
from tconform.support.files import digest, to_json

OUTPUT_LIMIT = 256 * 2**20
KEPT_OUTPUT = 4096
_PROGRESS_BAR = re.compile(r"\d%\||(/s|s/it)\]")


@dataclass(frozen=True)
class Subject:
    build: Build
    device: str = "cpu"
    dtype: str = "float32"
    plugin: Path | None = None
    shares_host: bool = False  # a plug-in, and so its control, may use the user's own packages
    baseline: Build | None = None  # if set, workers note where code that differs from it runs
    accelerate: Path | None = None  # its folder, if any check needs it
    notes_footprints: bool = False  # which changes no result

    @property
    def control(self) -> "Subject":
        return replace(self, plugin=None, baseline=None)

    @property
    def key(self) -> str | None:
        """Identify all that its results depend on, but for the cases; None if nobody can."""
        # Nobody can list all the code that a plug-in runs, and an installed build has no snapshot.
        if self.plugin or self.build.package.parent not in self.build.folders:
            return None
        host = host_digest(self.device, runs_users_code=self.shares_host)
        baseline = self.baseline and self.baseline.digest
        return digest([self.build.digest, host, self.dtype, self.shares_host, baseline, ACCELERATE])

    def launch(self, time_limit: int, families: tuple[str, ...] = ()) -> Launch:
        return Launch(
            package=str(self.build.package),
            own_folders=list(map(str, self.build.folders)),
            substitutions=self.build.substitutions,
            device=self.device,
            dtype=self.dtype,
            families=families,
            plugin=str(self.plugin) if self.plugin else None,
            shares_host=self.shares_host,
            accelerate=str(self.accelerate) if self.accelerate else None,
            time_limit=time_limit,
            baseline=str(self.baseline.package) if self.baseline else None,
            notes_footprints=self.notes_footprints,
        )


def interrupt(*_: object) -> None:
    """Handle Ctrl-C by ending every process, so that no thread is left waiting for one."""
    Process.interrupted = True
    for process in list(Process.running):
        process.kill()
    raise KeyboardInterrupt


class Process:
    running: ClassVar[set["Process"]] = set()
    interrupted = False

    def __init__(self, launch: Launch, script: str | None = None, *, preloaded: bool):
        """Start a worker, or else the script. If `preloaded`, it finds torch imported."""
        if self.interrupted:
            raise KeyboardInterrupt
        self._scratch = tempfile.TemporaryDirectory(prefix="tconform-", ignore_cleanup_errors=True)
        self._line, their_line = Pipe()
        self.channel, their_channel = Pipe()
        self._output, their_output = os.pipe()
        self._exit_code: int | None = None
        preload = Preload(
            tuple(launch.own_folders[1:]),
            launch.shares_host,
            preloaded,
            launch.shares_host or bool(script),
        )
        self._line.send_bytes(to_json(Order(launch, self._scratch.name, script)))
        with their_line, their_channel, os.fdopen(their_output, "wb"):
            fork_servers.fork(preload, [their_line.fileno(), their_channel.fileno(), their_output])
        self.running.add(self)
        self.printed, self._tail = 0, b""
        self._drain = threading.Thread(target=self._read_output, daemon=True)
        self._drain.start()

    @property
    def last_line(self) -> str:
        printed = self._tail.decode(errors="replace").splitlines()
        lines = [line for line in printed if line.strip() and not _PROGRESS_BAR.search(line)]
        return presentable(lines[-1].strip())[:300] if lines else ""

    def exception(self) -> str:
        """Return what a script that has ended says it raised, if anything."""
        with suppress(EOFError, OSError):
            if self.channel.poll():
                return presentable(self.channel.recv_bytes().decode())
        return ""

    @property
    def flooded(self) -> bool:
        return self.printed > OUTPUT_LIMIT

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if the process is still running after so long."""
        if self._exit_code is None and self._line.poll(seconds):
            try:
                self._exit_code = int(self._line.recv_bytes())
            except (EOFError, OSError):
                self._exit_code = -signal.SIGKILL
        return self._exit_code

    def kill(self) -> None:
        """Cut the line, at which the guard at its other end kills the process."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._line.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.kill()
        self.running.discard(self)
        self._drain.join(5)
        self._line.close()
        self.channel.close()
        self._scratch.cleanup()

    def _read_output(self) -> None:
        with os.fdopen(self._output, "rb", buffering=0) as output:
            while chunk := output.read(2**16):
                self.printed += len(chunk)
                self._tail = (self._tail + chunk)[-KEPT_OUTPUT:]
                if self.flooded:
                    self.kill()
