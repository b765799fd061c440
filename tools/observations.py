"""Put questions to one release, in a process of its own."""

import tempfile
from pathlib import Path
from typing import Literal

from msgspec import Struct

from tconform.running.process import Process, Subject
from tconform.support.errors import Unusable
from tconform.support.files import from_json, to_json
from tconform.support.paths import ROOT

Part = Literal["issues", "lacks", "defaults", "logits"]  # of the history
TIME_LIMIT = 3600


class Question(Struct, frozen=True):
    part: Part | Literal["config"]  # which asks for the tiny config that witnesses get
    name: str
    family: str


class Order(Struct, frozen=True):
    questions: list[Question]
    checkpoints: str = ""  # the folder that has one for each family


class Observation(Struct, frozen=True):
    mark: str = ""
    value: str = ""  # in place of a mark
    is_uncured: bool = False
    note: str = ""  # what was raised


def observe(subject: Subject, order: Order) -> list[Observation]:
    with tempfile.TemporaryDirectory(prefix="tconform-") as folder:
        file, script = Path(folder, "order.json"), Path(folder, "observe.py")
        file.write_bytes(to_json(order))
        script.write_text(
            f"import sys; sys.path.append({str(ROOT)!r})\n"
            f"from tools import observer; observer.main({str(file)!r})\n",
            encoding="utf-8",
        )
        code, why = ending_of(subject, script)
        if code != 0:
            raise Unusable(f"{subject.build.name} could not be observed: {why}")
        return from_json(file.read_bytes(), list[Observation])


def ending_of(subject: Subject, script: Path) -> tuple[int | None, str]:
    """Run a script beside a release. Return its exit code, and its last words."""
    process = Process(subject.launch(TIME_LIMIT), str(script), preloaded=True)
    try:
        code = process.wait(TIME_LIMIT)
        return code, process.exception() or process.last_line or f"exit code {code}"
    finally:
        process.close()
