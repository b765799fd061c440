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

from tconform.files import to_json
from tconform.harness.host import worker_environment
from tconform.protocol import Stock

MOST_KEPT = 4  # each holds a torch


def command(module: str, message: msgspec.Struct, *arguments: str) -> list[str]:
    # -P keeps the working folder, which may hold a transformers, off the path.
    return [sys.executable, "-P", "-m", module, to_json(message).decode(), *arguments]


def environment(folders: Sequence[str], *, runs_users_code: bool) -> dict[str, str]:
    path = filter(None, [*folders, os.environ.get("PYTHONPATH")])
    return worker_environment(runs_users_code=runs_users_code) | {
        "PYTHONPATH": os.pathsep.join(path)
    }


class _Nursery:
    def __init__(self, stock: Stock):
        self.orders, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                command("tconform.subject.nursery", stock, str(theirs.fileno())),
                env=environment(stock.dependencies, runs_users_code=stock.runs_users_code),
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


_latest_last: dict[tuple[Stock, Path], _Nursery] = {}
_lock = threading.Lock()


def fork(stock: Stock, descriptors: Sequence[int]) -> None:
    """Have a process forked that holds these descriptors."""
    key = (stock, Path.cwd())
    with _lock:
        nursery = _latest_last.pop(key, None)
        if nursery is None or nursery.process.poll() is not None:
            nursery = _Nursery(stock)
        _latest_last[key] = nursery
        socket.send_fds(nursery.orders, [b"!"], descriptors)
        if len(_latest_last) > MOST_KEPT:
            _latest_last.pop(next(iter(_latest_last))).retire()


@atexit.register
def _end_all() -> None:
    for nursery in _latest_last.values():
        nursery.process.kill()
