"""Run one case of one invariant, and say how it went."""

import errno
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from hypothesis.errors import UnsatisfiedAssumption
from msgspec.structs import replace

from tconform.results.outcomes import ENDING, CaseResult, Outcome, Reason
from tconform.support.errors import presentable
from tconform.support.paths import STAND_INS
from tconform.testing.checks import SUITE_MODULE
from tconform.testing.endings import Crash, Declined, MissingAttribute, Refused, Unsupported
from tconform.testing.record import RECORD, Record
from tconform.testing.tolerance import Tolerance

_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}
_SHORTAGES |= {errno.EFBIG, errno.EIO, errno.EROFS}
# As safetensors, torch.save, torch's CPU allocator and `threading` say it, with no errno.
_SHORTAGES_IN_WORDS = (
    *("No space left", "Disk quota", "File too large", "unexpected pos", "file write failed"),
    *("iostream error", "can't allocate memory", "can't start new thread"),
    # As a GPU's driver and libraries say it.
    *("out of memory", "_STATUS_ALLOC_FAILED", "_STATUS_NOT_INITIALIZED", "busy or unavailable"),
)
_DEVICE_ASSERTS = ("device-side assert", "CUDA error", "HIP error")  # torch has no type for them


def new_record(device: str, dtype: str) -> Record:
    return Record(device, getattr(torch, dtype), Tolerance(getattr(torch, dtype)))


def run_case(invariant: Callable[[], None], record: Record) -> CaseResult:
    token = RECORD.set(record)
    try:
        # Nothing may depend on earlier cases. A load that raises leaves its dtype as the default.
        (torch.default_generator if record.device == "cpu" else torch).manual_seed(0)
        torch.set_default_dtype(torch.float32)
        with torch.no_grad():
            invariant()
        ending = _ending_of(record)
    except Unsupported as lack:
        ending = lack.outcome(ENDING)
    except (UnsatisfiedAssumption, pytest.skip.Exception) as skip:
        ending = Unsupported(f"the suite skips this case: {skip}").outcome(ENDING)
    except Refused as refusal:
        detail = f"refused with {refusal}"
        ending = Outcome(ENDING, "pass", detail=detail, reason="refused", named=str(refusal))
    except Crash as crash:
        ending = ending_of_crash(crash)
    except (Exception, pytest.fail.Exception) as ours:  # noqa: BLE001 - an error is never a pass
        ending = _error(ours)
    finally:
        RECORD.reset(token)
    is_empty = ending.status == "unsupported" and not _compared_anything(record)
    return CaseResult([] if is_empty else list(record.outcomes.values()), ending)


def _ending_of(record: Record) -> Outcome:
    if _compared_anything(record):
        return Outcome(ENDING, "pass")
    lacks = (o for o in record.outcomes.values() if o.status == "unsupported")
    nothing = Outcome(ENDING, "error", detail="the case compared nothing; add an assertion")
    return replace(next(lacks, nothing), comparison=ENDING)


def ending_of_crash(crash: Crash) -> Outcome:
    raised = crash.__cause__
    assert raised
    detail, place = _summary(raised), _place(raised)
    if is_the_machines(raised):
        return Outcome(ENDING, "error", detail=detail, raised_in=place)
    if _is_beyond_the_stand_in(raised):
        return Declined(f"what the stand-in for flash_attn lacks ({detail:.120})").outcome(ENDING)
    reason: Reason = "exception"
    if isinstance(crash, MissingAttribute):
        reason = "missing attribute"
        detail += "".join(f" (did you mean {name!r}?)" for name in crash.args)
    elif any(text in detail for text in _DEVICE_ASSERTS):
        reason = "device assert"
        detail = _summary(raised, lines=1)  # the rest is torch's advice on debugging
    return Outcome(ENDING, "crash", 0, 0, detail, place, reason, type(raised).__name__)


def _is_beyond_the_stand_in(raised: BaseException) -> bool:
    stand_in = getattr(sys.modules.get("flash_attn"), "__file__", None)
    if isinstance(raised, AttributeError):
        module = getattr(raised.obj, "__name__", "")
    else:
        module = raised.name if isinstance(raised, ImportError) else ""
    is_ours = bool(stand_in) and STAND_INS in Path(stand_in or "").parents
    return is_ours and str(module).partition(".")[0] == "flash_attn"


def _error(raised: BaseException) -> Outcome:
    frames = list(traceback.walk_tb(raised.__traceback__))
    in_suite = [f for f in frames if f[0].f_globals.get("__name__", "").startswith(SUITE_MODULE)]
    frame, line = (in_suite or frames)[-1]
    detail = _summary(raised)
    if in_suite and "Traced" in str(raised):
        detail = (
            f"{type(raised).__name__}: this needs a plain value, so compare with "
            "assert_conforms(name, actual, expected), or use call(function, value)"
        )
    return Outcome(ENDING, "error", 0, 0, detail, f"{Path(frame.f_code.co_filename).name}:{line}")


def _compared_anything(record: Record) -> bool:
    return any(o.status != "unsupported" and not o.is_aside for o in record.outcomes.values())


def is_the_machines(raised: BaseException) -> bool:
    """Tell whether the machine ran out of something, which says nothing about the subject."""
    return (
        getattr(raised, "errno", None) in _SHORTAGES
        or any(text in str(raised) for text in _SHORTAGES_IN_WORDS)
        or isinstance(raised, MemoryError | torch.OutOfMemoryError)
    )


def _summary(raised: BaseException, lines: int | None = None) -> str:
    words = " ".join(str(raised).splitlines()[:lines]).split()
    return presentable(f"{type(raised).__name__}: {' '.join(words)}")[:300]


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
