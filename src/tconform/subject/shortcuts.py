"""Spare the building of a model the random numbers that are known already, or never read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tconform.checking import answers, oracle
from tconform.model.description import Model
from tconform.reference.weights import seeded_weight
from tconform.subject.portable import models


@contextmanager
def without_redrawing(description: Model) -> Iterator[None]:
    """Take the weights from the reference's kept answers, and skip torch's own random init.

    transformers' own init still runs. The helper is patched from outside, so that a reproducer's
    copy of it stays plain.
    """
    known = oracle.weights(description) if answers.are_kept() else {}

    def known_or_drawn(name: str, shape: Sequence[int], *recipe: Any) -> Tensor:
        # A release that ignores an option may want other weights than the reference has.
        weight = known.get(name)
        fits = weight is not None and weight.shape == shape
        return known[name] if fits else seeded_weight(name, shape, *recipe)

    helper, init = vars(models), vars(torch.nn.init)
    inits = {name: init[name] for name in ("kaiming_uniform_", "uniform_", "normal_")}
    helper["seeded_weight"] = known_or_drawn
    init.update(dict.fromkeys(inits, lambda tensor, *_, **__: tensor))
    try:
        yield
    finally:
        helper["seeded_weight"] = seeded_weight
        init.update(inits)
