"""The reference decoders, on a model whose next token depends on the last one alone."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tconform.models.rules import Rules
from tconform.reference.beam import beam_search
from tconform.reference.decoder import Pass
from tconform.reference.decoding import decode
from tconform.reference.evidence import CONVINCING, evidence_of_bias
from tconform.reference.scoring import Prefix, Referee, scores_for

REFEREE = Referee(1e-6)
START = [Prefix([0], 0, 0)]
# Greedy goes 1, 0 for 0.5 x 0.4; the best pair is 2, 2 for 0.4 x 0.9.
TABLE = torch.tensor([[0.1, 0.5, 0.4], [0.4, 0.25, 0.35], [0.06, 0.04, 0.9]]).double()


def markov(table):
    def extend(_rows, new):
        done = Pass(torch.ones(len(new), 1, dtype=torch.bool))
        done.logits = table[[tokens[-1] if tokens else 0 for tokens in new]].log()[:, None]
        done.hidden = [done.logits]
        return done

    return extend


def rules(**settings):
    return Rules(**{"max_new_tokens": 2, "pad_token_id": 0} | settings)


def survivors(history=START[0], **settings):
    logits = torch.tensor([0.4, 0.3, 0.2, 0.1]).double().log()
    return (
        scores_for(logits, history, rules(**settings), REFEREE).isfinite().nonzero()[:, 0].tolist()
    )


def test_beam_search_finds_what_greedy_misses():
    assert decode(markov(TABLE), START, rules(), REFEREE).tokens == [[1, 0]]
    found = beam_search(markov(TABLE), START, rules(num_beams=2), REFEREE)
    assert found.tokens == [[2, 2]]
    assert found.row_scores == pytest.approx([math.log(0.36) / 2])


@given(seed=st.integers(0, 999))
def test_a_beam_as_wide_as_the_vocabulary_finds_the_best_pair(seed):
    table = torch.randn(4, 4, generator=torch.Generator().manual_seed(seed)).double().softmax(-1)
    best = max(itertools.product(range(4), repeat=2), key=lambda p: table[0, p[0]] * table[p])
    assert beam_search(markov(table), START, rules(num_beams=4), Referee(0)).tokens == [list(best)]


def test_decoding_stops_at_a_stop_token_and_gives_up_at_a_tie():
    assert decode(markov(TABLE), START, rules(eos_token_id=(1,)), REFEREE).tokens == [[1]]
    tied = decode(markov(torch.full((3, 3), 1 / 3)), START, rules(), REFEREE)
    assert (tied.complete, tied.tokens, len(tied.steps)) == (False, [[]], 1)


def test_sampling_follows_any_tokens_that_can_be_drawn():
    def decoded(sampled, **settings):
        return decode(markov(TABLE), START, rules(do_sample=True, **settings), REFEREE, [sampled])

    assert decoded([2, 2]).tokens == [[2, 2]]
    assert decoded([0, 1]).tokens == [[0, 1]]
    assert decoded([2, 0], suppress_tokens=(2,)).tokens[0][0] != 2
    assert len(decoded([2]).tokens[0]) == 2


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ({"top_k": 2}, [0, 1]),
        ({"top_p": 0.75}, [0, 1, 2]),
        ({"min_p": 0.6}, [0, 1]),
        ({"epsilon_cutoff": 0.15}, [0, 1, 2]),
        ({"epsilon_cutoff": 0.9}, [0]),
        ({"typical_p": 0.45}, [1, 2]),  # the entropy is 1.28: nearest are 0.3, then 0.2
        ({"bad_words_ids": ((0, 1), (3, 2))}, [0, 2, 3]),
        ({"eos_token_id": (3,), "min_new_tokens": 1}, [0, 1, 2]),
    ],
)
def test_which_tokens_survive(setting, kept):
    assert survivors(do_sample=True, **setting) == kept


def test_repeats_are_banned_or_penalised():
    assert survivors(Prefix([1, 2], 0, 0, new=[1]), no_repeat_ngram_size=2) == [0, 1, 3]
    padded = Prefix([0, 1, 2], padding=1, row=0)
    scores = scores_for(
        torch.tensor([2.0, 2.0, -2.0]), padded, rules(repetition_penalty=2.0), REFEREE
    )
    assert scores.tolist() == [2, 1, -4]


def test_evidence_tells_a_biased_sampler_from_an_honest_one():
    target, draft = [[0.5, 0.5]] * 2, [[0.99, 0.01]] * 2

    def evidence(share_of_ones, seed):
        chain = torch.rand(300, generator=torch.Generator().manual_seed(seed)) < share_of_ones
        return evidence_of_bias(chain.long(), target, draft)

    assert all(evidence(0.5, seed) < CONVINCING for seed in range(100))
    assert all(evidence(0.25, seed) > CONVINCING for seed in range(20))
