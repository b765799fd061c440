"""Turn one row's logits into the scores that decoding chooses from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tconform.models.rules import Rules


class NearTie(Exception):
    """Rounding could decide this choice either way, so nothing after it is known."""


@dataclass(frozen=True)
class Referee:
    """Makes each discrete choice, and gives up on those within `margin` of going the other way."""

    margin: float

    def above(self, values: Tensor, threshold: Tensor | float) -> Tensor:
        if ((values - threshold).abs() < self.margin).any():
            raise NearTie
        return values > threshold

    def best(self, scores: Tensor, count: int, *, ordered: bool = True) -> list[int]:
        """Return the indices of the highest scores, best first."""
        ranked, order = scores.sort(descending=True)
        top = ranked[: count + 1]
        gaps = (top[:-1] - top[1:])[0 if ordered else count - 1 :]
        if (gaps < self.margin).any() or not top[:count].isfinite().all():
            raise NearTie
        return order[:count].tolist()


@dataclass(frozen=True)
class Prefix:
    prompt: Sequence[int]  # as `generate` was given it; empty for embeddings alone
    padding: int
    row: int
    new: Sequence[int] = ()

    def ends_with(self, tokens: Sequence[int]) -> bool:
        whole = [*self.prompt, *self.new]
        return len(tokens) <= len(whole) and whole[len(whole) - len(tokens) :] == list(tokens)


def scores_for(logits: Tensor, history: Prefix, rules: Rules, referee: Referee) -> Tensor:
    scores = _constrained(_penalised(logits, history, rules), history, rules)
    if not scores.isfinite().any():
        raise NearTie  # every token is banned, so all are tied
    if rules.do_sample:
        scores = _truncated(scores / (rules.temperature or 1), rules, referee)
    return scores.log_softmax(-1) if rules.renormalize_logits else scores


def _penalised(logits: Tensor, history: Prefix, rules: Rules) -> Tensor:
    scores = logits.clone()
    for sequence, bias in rules.sequence_bias:
        if history.ends_with(sequence[:-1]):
            scores[sequence[-1]] += bias
    # Keskar et al. 2019, "CTRL"; a negative score is multiplied, so that it too gets worse.
    for tokens, penalty in [
        (history.prompt, 1 / (rules.encoder_repetition_penalty or 1)),
        ([*history.prompt[history.padding :], *history.new], rules.repetition_penalty or 1),
    ]:
        if penalty != 1:
            seen = sorted(set(tokens))
            scores[seen] *= torch.where(scores[seen] < 0, penalty, 1 / penalty)
    return scores


def _constrained(scores: Tensor, history: Prefix, rules: Rules) -> Tensor:
    step, whole = len(history.new), [*history.prompt, *history.new]
    banned = [list(words) for words in rules.bad_words_ids]
    for source, size in [
        (whole, rules.no_repeat_ngram_size),
        (history.prompt, rules.encoder_no_repeat_ngram_size),
    ]:
        if size:
            banned += [
                list(source[start : start + size]) for start in range(len(source) - size + 1)
            ]
    banned += [[token] for token in rules.forbidden[history.row : history.row + 1]]
    scores[[words[-1] for words in banned if history.ends_with(words[:-1])]] = -math.inf
    stops = list(rules.eos_token_id)
    if step < (rules.min_new_tokens or 0):
        scores[stops] = -math.inf
    for token, is_due in [
        (rules.forced_bos_token_id, len(whole) == 1),
        (rules.forced_eos_token_id, step == rules.max_new_tokens - 1),
    ]:
        if token is not None and is_due:
            scores = torch.full_like(scores, -math.inf)
            scores[token] = 0
    if rules.exponential_decay_length_penalty:
        start, growth = rules.exponential_decay_length_penalty
        size_of_stops = scores[stops].abs().nan_to_num(posinf=0)
        scores[stops] += size_of_stops * (growth ** max(0, step - start) - 1)
    scores[list(rules.suppress_tokens)] = -math.inf
    if step == 0:
        scores[list(rules.begin_suppress_tokens)] = -math.inf
    return scores


def _truncated(scores: Tensor, rules: Rules, referee: Referee) -> Tensor:
    """Cut the tail of the distribution, each rule acting on what the ones before it left."""
    if rules.top_k and rules.top_k < scores.isfinite().sum():  # Fan et al. 2018
        scores = _only(scores, referee.best(scores, rules.top_k, ordered=False))
    if rules.top_p:  # Holtzman et al. 2020
        scores = _nucleus(scores, scores, rules.top_p, referee)
    if rules.min_p:  # Nguyen et al. 2024
        scores = _likelier_than(scores, rules.min_p * float(scores.softmax(-1).max()), referee)
    if rules.typical_p:  # Meister et al. 2022
        typicality = -(scores.log_softmax(-1) + _entropy(scores)).abs()
        scores = _nucleus(scores, typicality, rules.typical_p, referee)
    if rules.epsilon_cutoff:  # this and the next: Hewitt et al. 2022
        scores = _likelier_than(scores, rules.epsilon_cutoff, referee)
    if cutoff := rules.eta_cutoff:
        eta = min(cutoff, math.sqrt(cutoff) * math.exp(-_entropy(scores)))
        scores = _likelier_than(scores, eta, referee)
    return scores


def _nucleus(scores: Tensor, merit: Tensor, mass: float, referee: Referee) -> Tensor:
    """Keep the fewest tokens, by merit, that together reach this probability."""
    running_total = scores.softmax(-1)[merit.argsort(descending=True)].cumsum(-1)
    count = 1 + int((~referee.above(running_total, mass)).sum())
    return _only(scores, referee.best(merit, count, ordered=False))


def _likelier_than(scores: Tensor, probability: float, referee: Referee) -> Tensor:
    kept = referee.above(scores.log_softmax(-1), math.log(probability))
    return _only(scores, kept.nonzero()[:, 0].tolist() or referee.best(scores, 1))


def _only(scores: Tensor, tokens: list[int]) -> Tensor:
    kept = torch.full_like(scores, -math.inf)
    kept[tokens] = scores[tokens]
    return kept


def _entropy(scores: Tensor) -> float:
    return float(torch.special.entr(scores.softmax(-1)).sum())
