"""Run one case of one invariant, and say how it went."""

import errno
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from tconform.checking.record import RECORD, Record
from tconform.checking.tolerance import Tolerance
from tconform.checking.traced import Crash, Refused, Unsupported
from tconform.errors import presentable
from tconform.outcomes import ENDING, CaseResult, Outcome, Status

_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}
# As safetensors, torch's CPU allocator and `threading` say it, with no errno.
_SHORTAGES_IN_WORDS = ("No space left", "can't allocate memory", "can't start new thread")


def new_record(device: str, dtype: str) -> Record:
    return Record(device, getattr(torch, dtype), Tolerance(getattr(torch, dtype)))


def run_case(invariant: Callable[[], None], record: Record) -> CaseResult:
    token = RECORD.set(record)
    ending = Outcome(ENDING, "pass")
    try:
        # Nothing may depend on earlier cases. A load that raises leaves its dtype as the default.
        (torch.default_generator if record.device == "cpu" else torch).manual_seed(0)
        torch.set_default_dtype(torch.float32)
        with torch.no_grad():
            invariant()
        if not _compared_anything(record):
            lacks = [o.detail for o in record.outcomes.values() if o.status == "unsupported"]
            ending = Outcome(ENDING, "error", detail="the case compared nothing")
            ending = Outcome(ENDING, "unsupported", detail=lacks[0]) if lacks else ending
    except Unsupported as lack:
        ending = Outcome(ENDING, "unsupported", detail=str(lack))
    except Refused as refusal:
        ending = Outcome(ENDING, "pass", detail=str(refusal))
    except Crash as crash:
        assert crash.__cause__
        status: Status = "error" if _is_the_machines(crash.__cause__) else "crash"
        ending = Outcome(ENDING, status, 0, 0, _summary(crash.__cause__), _place(crash.__cause__))
    except Exception as ours:  # noqa: BLE001 - reported as an error, which is never a pass
        frame = traceback.extract_tb(ours.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        ending = Outcome(ENDING, "error", 0, 0, _summary(ours), place)
    finally:
        RECORD.reset(token)
    is_empty = ending.status == "unsupported" and not _compared_anything(record)
    return CaseResult([] if is_empty else list(record.outcomes.values()), ending)


def _compared_anything(record: Record) -> bool:
    return any(o.status != "unsupported" and not o.is_aside for o in record.outcomes.values())


def _is_the_machines(raised: BaseException) -> bool:
    """Tell whether the machine ran out of something, which says nothing about the subject."""
    return (
        getattr(raised, "errno", None) in _SHORTAGES
        or any(text in str(raised) for text in _SHORTAGES_IN_WORDS)
        or isinstance(raised, MemoryError | torch.OutOfMemoryError)
    )


def _summary(raised: BaseException) -> str:
    return presentable(f"{type(raised).__name__}: {' '.join(str(raised).split())}")[:300]


def _place(raised: BaseException) -> str:
    """Name the innermost function, of transformers or of the user's, that the exception passed."""
    plugin = sys.modules.get("tconform_plugin")
    users_folders = [Path(plugin.__file__ or "").parent, Path.cwd()] if plugin else []
    for frame, _ in reversed(list(traceback.walk_tb(raised.__traceback__))):
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        file, function = Path(frame.f_code.co_filename), frame.f_code.co_qualname
        if package == "transformers":
            return f"{module.replace('.', '/')}.py:{function}"
        if any(file.parent == f or f / package in file.parents for f in users_folders):
            return f"{file.name}:{function}"
    return ""
