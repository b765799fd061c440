"""A process beside one subject that runs the cases that the harness sends.

It imports once and serves from a fork, so that a fresh process, or one to follow a dead one, costs
next to nothing. CUDA does not survive a fork: there it serves directly.
"""

import gc
import os
import signal
import warnings
from multiprocessing.connection import Connection

from tconform.running.protocol import Ended, Launch, Ready, Reply, Request
from tconform.support.files import from_json, to_json
from tconform.worker.launch import import_subject

GARBAGE_THRESHOLD = 20_000  # one model is thousands of objects


def serve(launch: Launch, connection: Connection) -> None:
    def send(reply: Reply, answers: int | None = None) -> None:
        connection.send_bytes(to_json((answers, reply)))

    signal.alarm(launch.start_limit)  # its default action ends even a process that is stuck in C
    gc.disable()
    warnings.simplefilter("ignore")
    import_subject(launch)

    import torch

    from tconform.worker.service import Service

    service = Service(launch)
    hardware = torch.cuda.get_device_name() if launch.device == "cuda" else launch.device
    send(Ready(str(torch.__version__), hardware))
    signal.alarm(0)
    gc.freeze()
    gc.set_threshold(GARBAGE_THRESHOLD)
    gc.enable()

    while launch.device != "cuda" and (child := os.fork()):
        send(Ended(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    # This remakes torch's thread pool after a fork. Left to a loader's threads, they race for it.
    torch.set_num_threads(1)
    while not service.spent:
        number, request = from_json(connection.recv_bytes(), tuple[int, Request])
        for reply in service.answer(request):
            send(reply, number)
        # Some releases collect garbage for every model that they load. Spare them what lasts.
        gc.collect()
        gc.freeze()
    os._exit(0)
