"""Run one case of one invariant, and say how it went."""

import traceback
from collections.abc import Callable
from pathlib import PurePath

import torch

from tconform.checking.record import RECORD, Record
from tconform.checking.tolerance import Tolerance
from tconform.checking.traced import Crash, Refused, Unsupported
from tconform.outcomes import ENDING, CaseResult, Outcome


def new_record(device: str, dtype: str) -> Record:
    return Record(device, getattr(torch, dtype), Tolerance(getattr(torch, dtype)))


def run_case(invariant: Callable[[], None], record: Record) -> CaseResult:
    token = RECORD.set(record)
    ending = Outcome(ENDING, "pass")
    try:
        torch.manual_seed(0)  # whatever the subject draws must not depend on earlier cases
        with torch.no_grad():
            invariant()
        if all(outcome.status == "unsupported" for outcome in record.outcomes.values()):
            ending = Outcome(ENDING, "error", detail="the case compared nothing")
    except Unsupported as lack:
        ending = Outcome(ENDING, "unsupported", detail=str(lack))
    except Refused as refusal:
        ending = Outcome(ENDING, "pass", detail=str(refusal))
    except Crash as crash:
        assert crash.__cause__
        ending = Outcome(ENDING, "crash", 0, 0, _summary(crash.__cause__), _place(crash.__cause__))
    except Exception as ours:  # noqa: BLE001 - reported as an error, which is never a pass
        frame = traceback.extract_tb(ours.__traceback__)[-1]
        place = f"{PurePath(frame.filename).name}:{frame.lineno}"
        ending = Outcome(ENDING, "error", 0, 0, _summary(ours), place)
    finally:
        RECORD.reset(token)
    return CaseResult(list(record.outcomes.values()), ending)


def _summary(raised: BaseException) -> str:
    return f"{type(raised).__name__}: {' '.join(str(raised).split())}"[:300]


def _place(raised: BaseException) -> str:
    """Name the innermost function of transformers that the exception came through."""
    for frame, _ in reversed(list(traceback.walk_tb(raised.__traceback__))):
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package == "transformers":
            return f"{module.replace('.', '/')}.py:{frame.f_code.co_qualname}"
    return ""
