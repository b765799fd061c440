"""Cases for a training step."""

from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from tconform.cases import architectures
from tconform.cases.draw import Draw, or_for_others, strategy
from tconform.cases.models import CERTAIN, tiny_model
from tconform.cases.prompts import Case, Rows, rich_prompt
from tconform.models.families import FAMILIES
from tconform.reference.decoder import IGNORED_LABEL

DROPOUTS = ("attention_dropout", "residual_dropout", "layer_dropout")


class Step(Case, frozen=True, kw_only=True):
    labels: Rows
    num_items_in_batch: int | None = None
    preshifted: bool = False  # the labels are given as `shift_labels`
    reentrant: bool | None = None  # the kind of gradient checkpointing
    frozen_embeddings: bool = False  # as in most fine-tuning with adapters

    @property
    def label_ids(self) -> Tensor:
        return torch.tensor(self.labels)

    @property
    def preshifted_labels(self) -> dict[str, Tensor]:
        """Return the labels as `shift_labels`, beside `labels` that would give another loss."""
        shifted = torch.tensor([(*row[1:], IGNORED_LABEL) for row in self.labels])
        return {"shift_labels": shifted, "labels": self.prompt.ids}


def _step(d: Draw, rates: dict[str, Any]) -> Step:
    model = tiny_model(d, **CERTAIN | rates)
    prompt = rich_prompt(d, model, sides=("right", "left"), shortest=3, longest=8)
    # The first row stays whole, so that there is always something to learn.
    first = tuple(token or 1 for token in prompt.tokens[0])
    mask = prompt.mask and ((1,) * prompt.length, *prompt.mask[1:])
    prompt = replace(prompt, tokens=(first, *prompt.tokens[1:]), mask=mask)
    prompt = prompt.with_positions() if prompt.positions else prompt

    noise, ignored = d.noise(), d.pick((0, 0.4))
    if d.one_in(4):  # positions of the caller's own; the mask says that they pack nothing
        positions = tuple(
            tuple(noise.randrange(prompt.length) for _ in row) for row in prompt.tokens
        )
        prompt = replace(prompt, mask=prompt.full_mask, positions=positions)
    labels = [
        [
            # A label counts only if it and the token that predicts it are both real.
            noise.randrange(model.vocab)
            if real[slot] and real[max(slot - 1, 0)] and noise.random() >= ignored
            else IGNORED_LABEL
            for slot in range(prompt.length)
        ]
        for real in prompt.full_mask
    ]
    # Many models pad with their stop token, which is then both an input and a label.
    model = replace(model, pad_token=d.sometimes(3, first[0]))
    labels[0][-1] = model.pad_token or noise.randrange(model.vocab)
    return Step(model=model, prompt=prompt, labels=tuple(map(tuple, labels)))


def _dropouts(d: Draw) -> list[str]:
    return [name for name in DROPOUTS if FAMILIES[d.fixed["family"]].has(name)]


def _plain_step(d: Draw) -> Step:
    model = architectures.blueprint_model(d, plain_loss="kind" not in d.fixed)
    prompt = architectures.prompt_for(d, model, [None], shortest=4)
    noise = d.noise()
    labels = tuple(
        (*(t if noise.random() < 0.7 else IGNORED_LABEL for t in row[:-1]), row[-1])
        for row in prompt.tokens
    )
    reentrant = d.in_turn((False, True)) if "kind" in d.fixed else None
    return Step(model=model, prompt=prompt, labels=labels, reentrant=reentrant)


@strategy
@or_for_others(_plain_step)
def training_steps(d: Draw) -> Step:
    # Dropout that drops everything needs no random numbers, and shows where it is applied.
    certain = d.sometimes(5, *_dropouts(d))
    step = _step(d, {certain: 1.0} if certain else {})
    return replace(step, num_items_in_batch=d.sometimes(3, 23, 2), preshifted=d.one_in(6))


@strategy
@or_for_others(_plain_step)
def checkpointed_steps(d: Draw) -> Step:
    step = _step(d, {name: 0.3 for name in _dropouts(d) if name != "layer_dropout" and d.one_in(2)})
    return replace(step, reentrant=d.fixed["kind"] == "reentrant", frozen_embeddings=d.one_in(4))


@strategy
def routed_steps(d: Draw) -> Step:
    # With one layer, it does not matter whether layers are balanced each alone or all together.
    step = _step(d, {"layers": 1})
    if step.model.source:
        return step
    return replace(step, model=replace(step.model, active_experts=d.between(1, 3)))
