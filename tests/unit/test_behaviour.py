"""A checkpoint's behaviour on two builds, the prompts for it, and the features of --uses."""

import pytest

from tconform.results import uses
from tconform.results.behaviour import Behaviour, Continuation, shifts
from tconform.support.errors import Unusable
from tconform.workflows.checkpoint import read_prompts


def said(tokens, margin=1.0, logprob=-1.0):
    count = len(tokens)
    text = Continuation(
        tokens, [f" {t}" for t in tokens], [logprob] * count, [margin] * count, 0.01
    )
    return Behaviour(continuations={"greedy text": [text]})


def test_texts_are_shown_from_where_they_part():
    (shift,) = shifts(said([1, 2, 3]), said([1, 5, 6]))
    assert (shift.where, shift.before, shift.after) == ('after " 1"', '" 2 3"', '" 5 6"')


def test_only_the_old_builds_near_tie_excuses_other_text():
    assert not shifts(said([1, 2], margin=0.001), said([1, 5]))
    assert shifts(said([1, 2]), said([1, 5], margin=0.001))


def test_the_same_text_with_other_probabilities_is_a_change():
    assert not shifts(said([1, 2]), said([1, 2], logprob=-1.005))
    assert shifts(said([1, 2]), said([1, 2], logprob=-1.1))


def test_prompts_are_texts_or_chats(tmp_path):
    chat = '[{"role": "user", "content": "b"}]'
    (file := tmp_path / "p.JSONL").write_text(f'"a"\r\n\n{chat}\n{{"messages": {chat}}}')
    assert read_prompts(file) == ["a", *[[{"role": "user", "content": "b"}]] * 2]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "0 prompts"),
        ('"a"\nb', "line 2 is not JSON"),
        ("[1]", "neither"),
        ('"a"\n' * 201, "200"),
    ],
)
def test_bad_prompts_are_refused_with_the_reason(tmp_path, text, complaint):
    (file := tmp_path / "p.jsonl").write_text(text)
    with pytest.raises(Unusable, match=complaint):
        read_prompts(file)


def test_a_check_needs_every_feature_in_its_id():
    check = "generate/assisted_sampling_keeps_the_distribution[llama]"
    assert uses.unused_by_check(check, frozenset({"sampling"})) == ["assisted decoding"]
    assert not uses.unused_by_check(
        "precision/far_positions_stay_exact[opt-cast]", frozenset({"float16"})
    )
    assert not uses.unused_by_check(
        "forward/logits_equal_the_reference[sampler]", frozenset({"training"})
    )


def test_an_unknown_feature_is_refused():
    with pytest.raises(Unusable, match="did you mean 'beam search'"):
        uses.named(["sampling,beam serch"])


def test_a_named_feature_counts_in_unusual_calls_too():
    chat, only_greedy = (
        "tokenizer/any_chat_gives_the_same[any-unigram]",
        frozenset({"greedy decoding"}),
    )
    assert not uses.unused_by_check(chat, frozenset({"chat templates"}))
    assert uses.unused_by_check(chat, only_greedy)
    assert not uses.unused_by_check("tokenizer/the_file_decides[any-unigram]", only_greedy)
