"""How far a result may be from the reference: a multiple of honest arithmetic's own error."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

# Errors up to these always pass, so that a lucky rehearsal cannot raise an alarm. Even in float64,
# transformers computes norms, angles and softmax in float32.
FLOORS = {torch.float64: 1e-4, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
HEADROOM = 8
# A choice that holds when the weights move by this many ulps is no near tie.
TIE_ULPS = 64
# Changing a token that a position sees must move its logits by this much, or a pass shows little.
SENSITIVE = 20 * FLOORS[torch.float32]


@dataclass
class Tolerance:
    dtype: torch.dtype
    # Each computes an exact answer again in a narrower dtype, and gives the error of that.
    rehearsals: list[Callable[[torch.dtype], float]] = field(default_factory=list)
    noise: float = 0.0

    def judging(self, error: float) -> float:
        """Return the tolerance for this error. Most are under the floor and need no rehearsal."""
        floor = FLOORS[self.dtype]
        return floor if error <= floor else self.derived()

    def derived(self) -> float:
        narrow = torch.float32 if self.dtype == torch.float64 else self.dtype
        while self.rehearsals:
            self.noise = max(self.noise, self.rehearsals.pop()(narrow))
        if self.noise >= 1:
            raise ArithmeticError(f"the reference itself breaks down in {self.dtype}")
        return max(FLOORS[self.dtype], HEADROOM * self.noise)

    def tie_margin(self, logits: Tensor) -> float:
        """Return the gap between two scores below which rounding might swap them."""
        if self.dtype.itemsize >= 4:
            return 10 * FLOORS[self.dtype]
        return 2 * self.derived() * scale(logits)


def relative_error(actual: Tensor, expected: Tensor) -> float:
    # Where all is finite, as it nearly always is, this takes a third of the operations.
    expected = expected.double()
    gap = float(torch.dist(actual.double(), expected, math.inf))
    if math.isfinite(gap):
        return gap / max(1.0, float(torch.linalg.vector_norm(expected, math.inf)))
    return float(differences(actual, expected).max()) / scale(expected)


def differences(actual: Tensor, expected: Tensor) -> Tensor:
    """Absolute differences, where like infinities agree and a NaN agrees with nothing."""
    actual, expected = actual.detach().double(), expected.detach().double()
    gaps = (actual - expected).abs().nan_to_num(nan=math.inf, posinf=math.inf)
    return gaps.masked_fill(actual == expected, 0)


def scale(expected: Tensor) -> float:
    return max(1.0, float(expected.detach().nan_to_num(posinf=0, neginf=0).abs().max()))


@contextmanager
def nudged(models: Sequence[torch.nn.Module], step: float, seed: int = 0) -> Iterator[None]:
    """Move each weight up or down by this share of itself, for the time being."""
    generator = torch.Generator().manual_seed(seed)
    weights = (
        w
        for model in models
        for w in model.parameters()
        if w.is_floating_point() and w.itemsize > 1
    )
    originals = [(weight, weight.data) for weight in weights]
    try:
        for weight, values in originals:
            signs = torch.rand(values.shape, generator=generator).sub_(0.5).sign_()
            weight.data = values.addcmul(values, signs.to(values), value=step)
        yield
    finally:
        for weight, values in originals:
            weight.data = values
