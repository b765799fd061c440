"""A process that imports torch once, and forks one process for each order of the harness.

Builds that have the same dependencies share it. It never imports transformers itself.
"""

import atexit
import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

from tconform.running.protocol import Order, Preload
from tconform.support.files import from_json
from tconform.worker import launch, serve

PRELOADED = ("torch", "torch._dynamo")


def main(preload: Preload, orders: socket.socket) -> None:
    atexit.register(_silence_teardown)
    launch.use_overlay(preload.dependencies, shares_host=preload.shares_host)
    failure = _preload() if preload.preloads else ""
    line, channel = _fork_for_each(orders)
    order = from_json(line.recv_bytes(), Order)
    _fork_and_stand_guard(line, channel)
    if failure:
        print(failure)
        sys.exit(launch.CANNOT_RUN)

    os.environ["TMPDIR"] = tempfile.tempdir = order.scratch
    for root in order.launch.own_folders[:1]:
        sys.path.insert(0, root)
        os.environ["PYTHONPATH"] = os.pathsep.join([root, os.environ["PYTHONPATH"]])
    if order.script:
        from tconform.worker import users_script  # not sooner: pytest must find the overlay's path

        users_script.run(order.launch, order.script, channel.send_bytes)
    else:
        serve.serve(order.launch, channel)


def _silence_teardown() -> None:
    """The last line printed is taken for why a process ended, and torch reports leaks after it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _preload() -> str:
    """Import what every worker needs, and return what went wrong in that."""
    gc.disable()
    warnings.simplefilter("ignore")
    try:
        for name in PRELOADED:
            importlib.import_module(name)
        importlib.import_module("tconform.testing.loading").built_in_checks()
    except Exception:  # noqa: BLE001 - each forked process reports it as its own
        return traceback.format_exc()
    gc.freeze()
    gc.enable()
    return ""


def _fork_for_each(orders: socket.socket) -> tuple[Connection, Connection]:
    """Return only in a fork, with its line to the harness and the channel for its requests."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that none has to be waited for
    while descriptors := socket.recv_fds(orders, 1, 3)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            orders.close()
            line, channel, output = descriptors
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output, stream.fileno())
            return Connection(line), Connection(channel)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_stand_guard(line: Connection, channel: Connection) -> None:
    """Return only in a fork. Its parent reports how it ends, and ends it and all that it started
    once the line is cut, which it also is when the harness is killed."""
    os.setsid()
    if not (child := os.fork()):
        line.close()
        return

    def report() -> None:
        line.send_bytes(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    channel.close()
    threading.Thread(target=report).start()
    with suppress(EOFError, OSError):
        line.recv_bytes()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(from_json(sys.argv[1], Preload), socket.socket(fileno=int(sys.argv[2])))
