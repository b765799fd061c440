"""Record values that no truth is known for. A build that gives other ones `differs`."""

import json
import random
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tconform.results.diff import failure_name
from tconform.results.outcomes import UNBOUNDED, Outcome, Reason, Recorded
from tconform.testing.compare import equality
from tconform.testing.endings import Crash
from tconform.testing.record import RECORD
from tconform.testing.run import ending_of_crash
from tconform.testing.script import literal
from tconform.testing.tolerance import FLOORS, TIE_ULPS, nudged, scale
from tconform.testing.traced import Traced, unwrap

Results = Mapping[str, Any] | Traced  # values by name, or a dict that the subject returned


def assert_unchanged(name: str, actual: Traced, *, seeded: bool = False) -> None:
    """Record one value. If random numbers decide it, a change is reported and does not block."""
    recorded = _recorded(unwrap(actual))
    tolerance = RECORD.get().tolerance.derived() if recorded.numbers else 0.0
    _add(name, actual, recorded, tolerance, "seeded" if seeded else "")


def assert_same_results(
    name: str, compute: Callable[[], Results], *models: Traced, seeded_from: str | None = None
) -> None:
    """Record each result of some calls. Raising is no fault here, but coming to raise is a change.

    The calls are made again with the weights of `models` moved a little, which shows how far
    rounding can move each result. Random numbers decide the result `seeded_from` and all after it.
    """
    record = RECORD.get()
    statements = record.script.statements if record.script else []
    start = len(statements)
    try:
        results = _by_name(compute())
        recorded = {key: _recorded(unwrap(value)) for key, value in results.items()}
        signs = (1, -1) if models and not record.is_candidate else ()
        moved = [_with_other_rounding(compute, models, sign) for sign in signs]
    except Crash as crash:
        if (ending := ending_of_crash(crash)).reason not in {"exception", "missing attribute"}:
            raise
        del statements[start:]
        raised = failure_name(ending) if ending.raised_in else ending.detail
        record.add(Outcome(name, "unsupported", detail=f"it raises {raised}", reason="exception"))
        return
    record.add(Outcome(name, "pass", reason="set-up"))
    reason: Reason = ""
    for key, value in recorded.items():
        reason = "seeded" if key == seeded_from else reason
        noise = max((other[key].distance(value) for other in moved), default=0)
        floor = FLOORS[record.tolerance.dtype] if value.numbers else 0
        tolerance = min(max(floor, 2 * noise), UNBOUNDED)
        _add(f"{name}: {key}", results[key], value, tolerance, reason)


def _by_name(results: Results) -> dict[str, Any]:
    return {key: results[key] for key in unwrap(results)}


def _with_other_rounding(
    compute: Callable[[], Results], models: tuple[Traced, ...], sign: int
) -> dict[str, Recorded]:
    def unwritten() -> dict[str, Recorded]:
        record = RECORD.get()
        RECORD.set(replace(record, script=None, outcomes={}))
        dtype = record.tolerance.dtype
        step = max(TIE_ULPS * torch.finfo(torch.float32).eps, torch.finfo(dtype).eps)
        with nudged([*map(unwrap, models)], sign * step):
            return {key: _recorded(unwrap(value)) for key, value in _by_name(compute()).items()}

    return copy_context().run(unwritten)


def _add(name: str, actual: Any, recorded: Recorded, tolerance: float, reason: Reason) -> None:
    record = RECORD.get()
    record.add(Outcome(name, "pass", 0.0, tolerance, reason=reason, recorded=recorded))
    if not (script := record.script):
        return
    if not recorded.numbers:
        script.add_comparison(name, equality(actual, unwrap(actual)))
        return
    expected = torch.tensor(recorded.numbers)
    bound = f"rtol=0, atol={tolerance * scale(expected):.2g}"
    script.helpers.append(folded)
    script.add_comparison(
        name,
        f"actual = torch.as_tensor({literal(actual)})\n"
        f"assert list(actual.shape) == {list(torch.as_tensor(unwrap(actual)).shape)}\n"
        f"expected = {literal(expected)}\n"
        f"torch.testing.assert_close(folded(actual).float(), expected, {bound})",
    )


def _recorded(value: Any) -> Recorded:
    if isinstance(value, float):
        value = torch.tensor(value, dtype=torch.float64)
    if not (isinstance(value, Tensor) and value.is_floating_point() and value.numel()):
        return Recorded(json.dumps(value, sort_keys=True, default=_as_plain))
    odd = int((~value.isfinite()).sum())
    form = f"of shape {list(value.shape)}" + f" with {odd} not finite" * bool(odd)
    return Recorded(form, tuple(float(f"{x:.7g}") for x in folded(value).tolist()))


def folded(tensor: Tensor) -> Tensor:
    """Fold a tensor into 16 sums with random signs, so that every element still counts."""
    flat = tensor.detach().cpu().double().flatten().nan_to_num(11, 7, -7)
    flat = flat.where(flat.abs() < 1e8, 9 * flat.sign())  # these stand in for infinities
    if len(flat) <= 16:
        return flat
    flat = torch.nn.functional.pad(flat, (0, -len(flat) % 16))
    bits = torch.frombuffer(bytearray(random.Random(0).randbytes(len(flat))), dtype=torch.uint8)
    signed = flat.where(bits < 128, -flat).view(-1, 16)
    sums: Tensor = signed.sum(0) / len(signed) ** 0.5
    return sums


def _as_plain(value: object) -> object:
    if not isinstance(value, Tensor | torch.dtype):
        kind = type(value).__name__
        raise TypeError(f"a {kind} cannot be recorded; record its tensors, numbers or strings")
    return value.tolist() if isinstance(value, Tensor) else str(value)
