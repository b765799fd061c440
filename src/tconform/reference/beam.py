"""Beam search, with the length penalty and the stopping rules that transformers documents."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from tconform.models.rules import Rules
from tconform.reference.decoding import Decoded, DecodingStep, Extend
from tconform.reference.scoring import NearTie, Prefix, Referee, scores_for


@dataclass(frozen=True)
class Beam:
    tokens: tuple[int, ...] = ()
    scores: tuple[float, ...] = ()

    def normalised(self, rules: Rules, length: int | None = None) -> float:
        return float(sum(self.scores) / (length or len(self.tokens)) ** rules.length_penalty)


@dataclass
class Search:
    """The search of one prompt."""

    rules: Rules
    referee: Referee
    running: list[Beam]
    finished: list[Beam] = field(default_factory=list)
    done: bool = False

    def advance(self, scores: Tensor) -> None:
        rules, width, vocab = self.rules, self.rules.num_beams, scores.shape[1]
        totals = scores + scores.new_tensor([sum(beam.scores) for beam in self.running])[:, None]
        if not self.running[0].tokens:
            totals = totals[:1]  # the beams start as copies of one another

        def ranked(among: Tensor) -> list[Beam]:
            places = (divmod(flat, vocab) for flat in self.referee.best(among.flatten(), width))
            return [
                Beam((*self.running[b].tokens, t), (*self.running[b].scores, float(scores[b, t])))
                for b, t in places
            ]

        best = ranked(totals)
        stopped = [beam for beam in best if beam.tokens[-1] in rules.eos_token_id]
        if len(best[0].tokens) == rules.max_new_tokens:
            if rules.early_stopping is True and len(self.finished + stopped) >= width:
                raise NearTie  # whether beams cut off at this same step still count is left open
            self.finished += best
            self.done = True
            return
        self.finished += stopped
        totals[:, list(rules.eos_token_id)] = -torch.inf
        self.running = ranked(totals)
        self.done = self._hopeless(self.running[0])
        if self.done != self._hopeless(best[0]):
            raise NearTie  # the docs leave open whether the heuristic looks at a stopped beam

    def best_finished(self, count: int) -> list[Beam]:
        scores = torch.tensor([beam.normalised(self.rules) for beam in self.finished])
        return [self.finished[index] for index in self.referee.best(scores, count)]

    def _hopeless(self, leader: Beam) -> bool:
        rules = self.rules
        if len(self.finished) < rules.num_beams:
            return False
        if rules.early_stopping is True:
            return True
        longest_is_best = rules.early_stopping == "never" and rules.length_penalty > 0
        hope = leader.normalised(rules, rules.max_new_tokens if longest_is_best else None)
        worst_kept = self.best_finished(rules.num_beams)[-1].normalised(rules)
        return not self.referee.above(torch.tensor(hope), worst_kept)


def beam_search(
    extend: Extend, prompts: Sequence[Prefix], rules: Rules, referee: Referee
) -> Decoded:
    width = rules.num_beams
    searches = [Search(rules, referee, [Beam()] * width) for _ in prompts]
    rows = [row for row in range(len(prompts)) for _ in range(width)]
    decoded = Decoded()
    with suppress(NearTie):
        while not all(search.done for search in searches):
            beams = [beam for search in searches for beam in search.running]
            padding = (rules.pad_token_id,) * rules.max_new_tokens
            new = [(beam.tokens + padding)[: len(decoded.steps)] for beam in beams]
            done = extend(rows, new)
            logits = done.logits[:, -1]
            scores = logits.log_softmax(-1)
            live = [not searches[row].done for row in rows]
            for index, row in enumerate(rows):
                if live[index]:
                    history = replace(prompts[row], new=new[index])
                    scores[index] = scores_for(scores[index], history, rules, referee)
            decoded.steps.append(DecodingStep(logits, scores, torch.tensor(live), done.last_state))
            for search, own_scores in zip(searches, scores.split(width), strict=True):
                if not search.done:
                    search.advance(own_scores)

        best = [b for search in searches for b in search.best_finished(rules.num_return_sequences)]
        decoded.tokens = [list(beam.tokens) for beam in best]
        decoded.token_scores = [list(beam.scores) for beam in best]
        decoded.row_scores = [beam.normalised(rules) for beam in best]
        decoded.complete = True
    return decoded
