"""Rotary position embeddings and their scalings."""

import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import passes
from tconform.testing import ATTENTIONS, ROTARY, assert_conforms, call, each, where_offered


def assert_follows_formula(subject, case):
    """The logits are the reference's in one pass, and again for a suffix fed over a cache."""
    model, prompt, cut = subject.build(case.model), case.prompt, case.cut
    expected, prefix = model.truth.run(prompt), prompt.columns(0, cut)
    with where_offered("over a cache"):
        first = model.feed(prefix, 0, None, "default")
        assert_conforms("prefix: logits", first.logits, model.truth.run(prefix).logits)
        rest = model.feed(prompt, cut, first.past_key_values, "default")
        assert_conforms("suffix over a cache: logits", rest.logits, expected.logits[:, cut:])
        model.require("a readable cache")
        newest = (rest.past_key_values, 0, prompt.length, prompt.length - cut)
        keys = call(subject.caches.stored, *newest, into="held")["keys"]
        assert_conforms(
            "suffix over a cache: keys", keys, expected.keys[0][:, :, cut:].transpose(1, 2)
        )
    assert_conforms("one pass: logits", model.run(prompt).logits, expected.logits)


@each(family=ROTARY, attention=ATTENTIONS, weight=0.5)
@given(case=passes.shifted_passes())
def test_shifting_positions_changes_nothing(subject, case):
    """Attention depends on the distance between positions alone (Su et al. 2021)."""
    positions = torch.arange(case.prompt.length) + torch.tensor(case.shifts)[:, None]
    model = subject.build(case.model)
    output = model.run(case.prompt, position_ids=positions)
    assert_conforms("logits", output.logits, model.truth.run(case.prompt).logits)


@each(family=ROTARY, attention=ATTENTIONS, weight=0.4)
@given(case=passes.overlong_passes())
def test_positions_past_the_limit_follow_the_formula(subject, case):
    """RoPE's formula has no last position: `max_position_embeddings` bounds nothing in it."""
    assert_follows_formula(subject, case)


@each(family=ROTARY, scaling=["linear", "llama3"], weight=0.7)
@each(family=ROTARY, scaling=["dynamic", "yarn", "longrope"], weight=2)
@each(
    family=ROTARY, values=["awkward"], scaling=["dynamic", "yarn", "llama3", "longrope"], weight=0.3
)
@given(case=passes.scaled_passes())
def test_scaling_follows_its_paper(subject, case):
    """Each scaling gives the frequencies and the attention factor that its paper defines, with
    every optional parameter and in every spelling that transformers documents."""
    assert_follows_formula(subject, case)


@each(family=ROTARY, scaling=["dynamic", "longrope"])
@each(family=ROTARY, scaling=["linear"], weight=0.3)
@given(case=passes.repeated_passes())
def test_earlier_calls_leave_no_trace(subject, case):
    """A pass without a cache is a function of its input: what came before does not matter."""
    model = subject.build(case.model)
    fresh = model.run(case.prompt)
    for length in case.earlier_lengths:
        model.run(replace(case.prompt, tokens=((1,) * length,)))
    again = model.run(case.prompt)
    assert_conforms("again, against the first time", again.logits, fresh.logits)
    assert_conforms("again: logits", again.logits, model.truth.run(case.prompt).logits)
