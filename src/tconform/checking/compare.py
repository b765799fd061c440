"""Comparisons. Each notes its own outcome and lets the case go on."""

from typing import Any

import torch
from torch import Tensor

from tconform.checking.record import RECORD
from tconform.checking.script import index_source, literal
from tconform.checking.tolerance import differences, relative_error, scale
from tconform.checking.traced import Traced, unwrap
from tconform.outcomes import UNBOUNDED, Outcome
from tconform.protocol import Contrast


def assert_conforms(
    name: str, actual: Traced, expected: Tensor | Traced, *, where: Tensor | None = None
) -> None:
    """Compare numbers up to rounding. `where` selects along the leading dimensions."""
    record = RECORD.get()
    got, wanted = unwrap(actual), unwrap(expected)
    shape = tuple(getattr(wanted, "shape", ()))
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor) and got.shape == shape):
        found = tuple(got.shape) if isinstance(got, Tensor) else type(got).__name__
        source = f"assert tuple({literal(actual)}.shape) == {shape}"
        _note(name, False, f"is {found}, should have the shape {shape}", source)
        return

    got, wanted = compared = got.cpu(), wanted.cpu()
    if where is not None and not where.all():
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


def assert_equal(name: str, actual: Traced, expected: Any) -> None:
    """Compare tokens, lengths or settings exactly."""
    got, source = unwrap(actual), literal(actual)
    if isinstance(expected, Tensor):
        expected = expected.tolist()
    if isinstance(got, Tensor):
        got, source = got.tolist(), f"torch.as_tensor({source}).tolist()"
    check = f"actual = {source}\nexpected = {literal(expected)}\nassert actual == expected, actual"
    _note(name, got == expected, f"is {got!r:.200}, should be {expected!r:.200}", check)


def assert_at_least(name: str, actual: Traced, least: float) -> None:
    check = f"actual = {literal(actual)}\nassert actual >= {least!r}, actual"
    _note(
        name,
        unwrap(actual) >= least,
        f"is {unwrap(actual):.5g}, should be {least:.5g} or more",
        check,
    )


def assert_at_most(name: str, actual: Traced, most: float) -> None:
    check = f"actual = {literal(actual)}\nassert actual <= {most!r}, actual"
    _note(
        name,
        unwrap(actual) <= most,
        f"is {unwrap(actual):.5g}, should be {most:.5g} or less",
        check,
    )


def _note(name: str, holds: bool, complaint: str, source: str) -> None:
    record = RECORD.get()
    record.add(Outcome(name, "pass") if holds else Outcome(name, "wrong", 1.0, 0.0, complaint))
    if record.script:
        record.script.add_comparison(name, source)
