"""A process beside one subject that runs the cases that the harness sends.

It imports once and serves from a fork, so that a fresh process, or one to follow a dead one, costs
next to nothing. CUDA does not survive a fork: there it serves directly.
"""

import gc
import os
import signal
import sys
import warnings
from multiprocessing.connection import Connection

import msgspec

from tconform.protocol import Ended, Launch, Ready, Reply, Request
from tconform.subject.launch import import_subject

_REQUESTS: msgspec.json.Decoder[tuple[int, Request]] = msgspec.json.Decoder(tuple[int, Request])


def main(launch: Launch, connection: Connection) -> None:
    def send(reply: Reply, answers: int | None = None) -> None:
        connection.send_bytes(msgspec.json.encode((answers, reply)))

    signal.alarm(launch.start_limit)  # its default action ends even a process that is stuck in C
    gc.disable()
    warnings.simplefilter("ignore")
    import_subject(launch)

    import torch

    from tconform.subject.service import Service

    service = Service(launch)
    hardware = torch.cuda.get_device_name() if launch.device == "cuda" else "cpu"
    send(Ready(str(torch.__version__), hardware))
    signal.alarm(0)
    gc.freeze()
    gc.enable()

    while launch.device == "cpu" and (child := os.fork()):
        send(Ended(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    while not service.spent:
        number, request = _REQUESTS.decode(connection.recv_bytes())
        for reply in service.answer(request):
            send(reply, number)
    os._exit(0)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Launch), Connection(int(sys.argv[2])))
