"""Decoders that extend each row by one token a step: greedy, sampled and contrastive."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from tconform.models.rules import Rules
from tconform.reference.decoder import Pass
from tconform.reference.scoring import NearTie, Prefix, Referee, scores_for

# Runs the model on the prompts of the given rows, each followed by its new tokens.
Extend = Callable[[Sequence[int], Sequence[Sequence[int]]], Pass]


@dataclass
class DecodingStep:
    logits: Tensor
    scores: Tensor
    live: Tensor  # the rows that had not finished; the others' scores mean nothing
    state: Tensor | None  # what the head was given, if that is known


@dataclass
class Decoded:
    """What decoding gives, up to the first near tie."""

    steps: list[DecodingStep] = field(default_factory=list)
    tokens: list[list[int]] = field(default_factory=list)  # each row's, without padding
    complete: bool = False
    token_scores: list[list[float]] = field(default_factory=list)  # as log-probabilities
    row_scores: list[float] = field(default_factory=list)  # in beam search only


def decode(
    extend: Extend,
    prompts: Sequence[Prefix],
    rules: Rules,
    referee: Referee,
    sampled: Sequence[Sequence[int]] = (),
) -> Decoded:
    """Decode until every row stops. Sampling follows the rows of `sampled` while it can."""
    rows = [row for row in range(len(prompts)) for _ in range(rules.num_return_sequences)]
    decoded = Decoded(tokens=[[] for _ in rows], token_scores=[[] for _ in rows])
    live = [True] * len(rows)
    with suppress(NearTie):
        for step in range(rules.stop_after or rules.max_new_tokens):
            padded = [new + [rules.pad_token_id] * (step - len(new)) for new in decoded.tokens]
            done = extend(rows, padded)
            logits = done.logits[:, -1]
            scores = logits.clone()
            for index, row in enumerate(rows):
                if live[index]:
                    history = replace(prompts[row], new=decoded.tokens[index])
                    scores[index] = scores_for(logits[index], history, rules, referee)
            decoded.steps.append(DecodingStep(logits, scores, torch.tensor(live), done.last_state))

            merit = _favouring(scores, sampled, step) if rules.do_sample else scores
            if rules.penalty_alpha:
                merit = _contrastive_merit(extend, rows, padded, scores, rules, referee)
            chosen = {i: referee.best(merit[i], 1)[0] for i in range(len(rows)) if live[i]}
            for index, token in chosen.items():
                decoded.tokens[index].append(token)
                decoded.token_scores[index].append(float(scores[index].log_softmax(-1)[token]))
                live[index] = token not in rules.eos_token_id
            if not any(live):
                break
        decoded.complete = True
    return decoded


def _favouring(scores: Tensor, sampled: Sequence[Sequence[int]], step: int) -> Tensor:
    """Rank each row's sampled token first if it can be drawn, and else some other that can."""
    tokens = torch.arange(scores.shape[1])
    merit = tokens.to(scores).expand_as(scores).clone()
    for row, drawn in zip(merit, sampled, strict=False):
        row[torch.isin(tokens, torch.tensor(drawn[step : step + 1]))] = len(tokens)
    return merit.masked_fill(~scores.isfinite(), -torch.inf)


def _contrastive_merit(
    extend: Extend,
    rows: list[int],
    new: list[list[int]],
    scores: Tensor,
    rules: Rules,
    referee: Referee,
) -> Tensor:
    """Su et al. 2022: a candidate's probability, less its likeness to any earlier token."""
    assert rules.top_k
    assert rules.penalty_alpha
    merit = torch.full_like(scores, -torch.inf)
    for index, row in enumerate(rows):
        candidates = referee.best(scores[index], rules.top_k, ordered=False)
        tried = extend([row] * len(candidates), [[*new[index], token] for token in candidates])
        states = tried.hidden[-1][:, tried.real[0]]
        likeness = torch.cosine_similarity(states[:, :-1], states[:, -1:], dim=-1).amax(-1)
        confidence = scores[index].softmax(-1)[candidates]
        merit[index, candidates] = torch.lerp(confidence, -likeness, rules.penalty_alpha)
    return merit
