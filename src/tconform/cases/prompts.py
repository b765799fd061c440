"""Prompts: rows of tokens, with their padding and positions."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar, Self

import torch
from msgspec.structs import replace
from torch import Tensor

from tconform.cases.draw import Draw
from tconform.models.description import Data, Description
from tconform.models.spec import Model

Rows = tuple[tuple[int, ...], ...]
PAD = 0  # no prompt has it as a real token


class Prompt(Data, frozen=True, kw_only=True):
    tokens: Rows
    mask: Rows | None = None  # None: the model is given none
    positions: Rows | None = None  # likewise
    embeds: bool = False  # the model is given the tokens' embeddings in place of their ids

    @property
    def batch(self) -> int:
        return len(self.tokens)

    @property
    def length(self) -> int:
        return len(self.tokens[0])

    @property
    def full_mask(self) -> Rows:
        return self.mask or ((1,) * self.length,) * self.batch

    @property
    def counts_real_tokens(self) -> bool:
        """Tell whether the positions, if there are any, simply count the real tokens."""
        return self.positions in {None, self.with_positions().positions}

    @property
    def is_plain(self) -> bool:
        """Tell whether the ids alone say it all."""
        unpadded = all(map(all, self.full_mask))
        return unpadded and not self.embeds and self.counts_real_tokens

    @property
    def ids(self) -> Tensor:
        return torch.tensor(self.tokens)

    @property
    def real(self) -> Tensor:
        return torch.tensor(self.full_mask, dtype=torch.bool)

    @property
    def position_ids(self) -> Tensor | None:
        return torch.tensor(self.positions) if self.positions else None

    def with_positions(self, start: int = 0, stride: int = 1) -> Self:
        """Number the real tokens, as `generate` does."""
        counts = [accumulate(row) for row in self.full_mask]
        positions = tuple(tuple(start + stride * max(n - 1, 0) for n in row) for row in counts)
        return replace(self, positions=positions)

    def rows(self, indices: Sequence[int]) -> Self:
        return self._each(lambda rows: tuple(rows[index] for index in indices))

    def repeated(self, times: int) -> Self:
        return self.rows([row for row in range(self.batch) for _ in range(times)])

    def columns(self, start: int, stop: int | None = None) -> Self:
        return self._each(lambda rows: tuple(row[start:stop] for row in rows))

    def only(self, slots: Sequence[int]) -> Self:
        return self._each(lambda rows: tuple(tuple(row[slot] for slot in slots) for row in rows))

    def extended(self, new: Sequence[Sequence[int]]) -> Self:
        steps = range(1, len(new[0]) + 1)
        return replace(
            self,
            tokens=tuple(
                (*row, *map(int, more)) for row, more in zip(self.tokens, new, strict=True)
            ),
            mask=self.mask and tuple(row + (1,) * len(steps) for row in self.mask),
            positions=self.positions
            and tuple(row + tuple(row[-1] + step for step in steps) for row in self.positions),
        )

    def _each(self, change: Callable[[Rows], Rows]) -> Self:
        return replace(
            self,
            tokens=change(self.tokens),
            mask=self.mask and change(self.mask),
            positions=self.positions and change(self.positions),
        )

    def situations(self) -> dict[str, bool]:
        return {
            "batch": self.batch > 1,
            "padded": any(0 in row for row in self.full_mask),
            "left-padded": any(row[0] == 0 for row in self.full_mask),
            "empty-row": any(1 not in row for row in self.full_mask),
        }


class Case(Data, frozen=True, kw_only=True, tag=True, tag_field="case"):
    """A model and a prompt: what most cases have."""

    model: Any  # a Description, or a ModelSpec where there is no reference
    prompt: Prompt
    takes_variations: ClassVar[bool] = True

    @property
    def reach(self) -> int:
        """Count the tokens of the longest sequence that the case makes."""
        return self.prompt.length

    def situations(self) -> dict[str, bool]:
        window = self.model.active_window
        last_position = max(map(max, self.prompt.positions or [[0]]))
        return {
            "fills-window": window is not None and self.reach >= window,
            "past-window": window is not None and self.reach > window,
            "prompt-past-window": window is not None and self.prompt.length > window,
            "past-trained-length": max(self.reach, last_position + 1) > self.model.trained_length,
            "positions-past-length": last_position >= self.prompt.length,
        }


def tokens(d: Draw, model: Model, batch: int, length: int) -> Rows:
    noise = d.noise()
    return tuple(
        tuple(noise.randrange(1, model.vocab - 1) for _ in range(length)) for _ in range(batch)
    )


def plain_prompt(
    d: Draw, model: Model, *, batch: int | None = None, shortest: int = 1, longest: int = 10
) -> Prompt:
    """Draw unpadded rows whose length leans toward the model's window."""
    length = d.near(model.active_window, shortest, longest)
    prompt = Prompt(tokens=tokens(d, model, batch or d.pick((1, 2, 2, 3)), length))
    return replace(prompt, mask=prompt.full_mask) if d.one_in(2) else prompt


def padded(d: Draw, prompt: Prompt, side: str) -> Prompt:
    """Hide some tokens: on the "left", "right" or "both" sides, or anywhere for "holes"."""
    length, masks = prompt.length, []
    for _ in range(prompt.batch):
        left = d.between(0, length - 1) if side != "right" else 0
        right = d.between(0, length - 1 - left) if side in {"right", "both"} else 0
        mask = [0] * left + [1] * (length - left - right) + [0] * right
        if side == "holes":
            noise = d.noise()
            mask = [int(noise.random() < 0.6 or slot == left) for slot in range(length)]
        masks.append(tuple(mask))
    hidden = tuple(
        tuple(token if real else PAD for token, real in zip(row, mask, strict=True))
        for row, mask in zip(prompt.tokens, masks, strict=True)
    )
    return replace(prompt, tokens=hidden, mask=tuple(masks))


def rich_prompt(
    d: Draw,
    model: Description,
    sides: Sequence[str] = ("left", "left", "right", "holes"),
    **shape: int,
) -> Prompt:
    """Draw a prompt that may have padding, positions and embeddings all at once."""
    prompt = plain_prompt(d, model, **shape)
    if d.one_in(2):
        side = d.pick(sides)
        # No document says whether a hole counts toward a window.
        prompt = padded(d, prompt, "left" if side == "holes" and model.active_window else side)
    if d.one_in(2 if model.rotary else 4):
        prompt = prompt.with_positions()
    return replace(prompt, embeds=d.one_in(5))
