"""Comparisons. Each notes its own outcome and lets the case go on."""

from typing import Any

import torch
from torch import Tensor

from tconform.results.outcomes import UNBOUNDED, Outcome, Reason
from tconform.results.schema import Contrast
from tconform.testing.record import RECORD
from tconform.testing.script import index_source, literal
from tconform.testing.tolerance import differences, relative_error, scale
from tconform.testing.traced import Traced, call, unwrap


def assert_conforms(
    name: str, actual: Traced, expected: Any, *, where: Tensor | None = None
) -> None:
    """Compare numbers up to rounding. `where` selects along the leading dimensions."""
    record = RECORD.get()
    got, wanted = unwrap(actual), unwrap(expected)
    if not isinstance(name, str):
        raise TypeError('a comparison is named first: write assert_conforms("logits", a, b)')
    if isinstance(got, float):
        actual = call(torch.tensor, actual, dtype=torch.float64)
        got = unwrap(actual)
    if isinstance(wanted, float | int) or (isinstance(wanted, list) and wanted is expected):
        expected = wanted = torch.tensor(wanted, dtype=torch.float64)
    where = unwrap(where)
    shape = tuple(getattr(wanted, "shape", ()))
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor) and got.shape == shape):
        found = tuple(got.shape) if isinstance(got, Tensor) else type(got).__name__
        source = f"assert tuple({literal(actual)}.shape) == {shape}"
        note(name, False, f"is {found}, should have the shape {shape}", source)
        return

    got, wanted = compared = got.cpu(), wanted.cpu()
    if where is not None and not (where := where.cpu()).all():
        if not where.any():
            return
        compared = got[where], wanted[where]
    error = min(relative_error(*compared), UNBOUNDED)
    tolerance = record.tolerance.judging(error)
    if error <= tolerance and not record.script:
        record.add(Outcome(name, "pass", error, tolerance))
        return

    gaps, size = differences(got, wanted), scale(compared[1])
    if where is not None:
        gaps[~where] = -1
    worst = tuple(int(i) for i in torch.unravel_index(gaps.argmax(), shape)) if shape else ()
    place = f" at {list(worst)}" if worst else ""
    detail = f"is {got[worst]:.5g}, should be {wanted[worst]:.5g}{place}"
    record.add(Outcome(name, "pass" if error <= tolerance else "wrong", error, tolerance, detail))
    if script := record.script:
        row = worst[: max(0 if where is None else where.dim(), len(shape) - 1)]
        at = f"[{index_source(row)}]" if row else ""
        truth = literal(expected) + at if isinstance(expected, Traced) else literal(wanted[row])
        bound = f"rtol=0, atol={record.tolerance.derived() * size:.2g}"
        bound += ", check_device=False" * (record.device != "cpu")
        closing = f"torch.testing.assert_close(actual.float(), expected.float(), {bound})"
        script.add_comparison(
            name, f"actual = {literal(actual)}{at}\nexpected = {truth}\n{closing}"
        )
        record.contrasts[name] = _contrast(got[row], wanted[row], gaps / size, tolerance)


def _contrast(got: Tensor, wanted: Tensor, errors: Tensor, tolerance: float) -> Contrast:
    actual, expected = ([f"{x:.4g}" for x in t.flatten()[:32].tolist()] for t in (got, wanted))
    by_position = []
    if errors.dim() > 2:  # rows, positions, features
        worst = errors.transpose(0, 1).flatten(1).amax(1).clamp(0, UNBOUNDED)
        by_position = list(enumerate(worst.tolist()))
    return Contrast(expected, actual, "position", by_position, tolerance)


def assert_equal(name: str, actual: Traced, expected: Any, *, reason: Reason = "") -> None:
    """Compare tokens, lengths or settings exactly."""
    got, wanted = (
        value.tolist() if isinstance(value, Tensor) else value
        for value in (unwrap(actual), unwrap(expected))
    )
    complaint = f"is {got!r:.200}, should be {wanted!r:.200}"
    note(name, got == wanted, complaint, equality(actual, expected), reason)


def equality(actual: Traced, expected: Any) -> str:
    def plainly(value: Any) -> str:
        if isinstance(value, Tensor):
            return literal(value.tolist())
        is_tensor = isinstance(unwrap(value), Tensor)
        return f"torch.as_tensor({literal(value)}).tolist()" if is_tensor else literal(value)

    lines = f"actual = {plainly(actual)}\nexpected = {plainly(expected)}\n"
    return f"{lines}assert actual == expected, actual"


def assert_at_least(name: str, actual: Traced, least: float) -> None:
    check = f"actual = {literal(actual)}\nassert actual >= {least!r}, actual"
    note(
        name,
        unwrap(actual) >= least,
        f"is {unwrap(actual):.5g}, should be {least:.5g} or more",
        check,
    )


def assert_at_most(name: str, actual: Traced, most: float) -> None:
    check = f"actual = {literal(actual)}\nassert actual <= {most!r}, actual"
    note(
        name,
        unwrap(actual) <= most,
        f"is {unwrap(actual):.5g}, should be {most:.5g} or less",
        check,
    )


def note(name: str, holds: bool, complaint: str, source: str, reason: Reason = "") -> None:
    record = RECORD.get()
    wrong = Outcome(name, "wrong", 1.0, 0.0, complaint)
    record.add(Outcome(name, "pass", reason=reason) if holds else wrong)
    if record.script:
        record.script.add_comparison(name, source)
