"""Keep the few processes from which all others are forked."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tconform.running.host import worker_environment
from tconform.running.protocol import Preload
from tconform.support.files import to_json

MOST_KEPT = 4  # each holds a torch


def command(module: str, message: msgspec.Struct, *arguments: str) -> list[str]:
    # -P keeps the working folder, which may hold a transformers, off the path.
    return [sys.executable, "-P", "-m", module, to_json(message).decode(), *arguments]


def environment(folders: Sequence[str], *, runs_users_code: bool) -> dict[str, str]:
    path = filter(None, [*folders, os.environ.get("PYTHONPATH")])
    return worker_environment(runs_users_code=runs_users_code) | {
        "PYTHONPATH": os.pathsep.join(path)
    }


class _ForkServer:
    def __init__(self, preload: Preload):
        self.orders, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                command("tconform.worker.fork_server", preload, str(theirs.fileno())),
                env=environment(preload.dependencies, runs_users_code=preload.runs_users_code),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def retire(self) -> None:
        """Let it end after the orders that it has. What it has forked lives on."""
        self.orders.close()
        threading.Thread(target=self.process.wait, daemon=True).start()


_latest_last: dict[tuple[Preload, Path], _ForkServer] = {}
_lock = threading.Lock()


def fork(preload: Preload, descriptors: Sequence[int]) -> None:
    """Have a process forked that holds these descriptors."""
    key = (preload, Path.cwd())
    with _lock:
        server = _latest_last.pop(key, None)
        if server is None or server.process.poll() is not None:
            server = _ForkServer(preload)
        _latest_last[key] = server
        socket.send_fds(server.orders, [b"!"], descriptors)
        if len(_latest_last) > MOST_KEPT:
            _latest_last.pop(next(iter(_latest_last))).retire()


@atexit.register
def _end_all() -> None:
    for server in _latest_last.values():
        server.process.kill()
