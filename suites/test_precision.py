"""Half precision: what must stay in float32 does, and nothing overflows."""

import torch
from hypothesis import given

from tconform.cases import passes
from tconform.testing import EVERY, ROTARY, assert_conforms, assert_equal, call, each, where_offered


@each(family=EVERY, narrowed_by=["autocast", "loading"], weight=0.7)
@each(family=ROTARY, narrowed_by=["cast"], weight=0.3)
@given(case=passes.far_positions())
def test_far_positions_stay_exact(subject, case):
    """In half precision, keys at far positions are as exact as those at near ones: half precision
    cannot hold positions or angles, so transformers promises to keep them in wider types."""
    model, prompt, narrow = subject.build(case.model), case.prompt, getattr(torch, case.narrow)
    subject.judge_in(narrow)
    if case.narrowed_by == "cast":
        model.module.to(narrow, into="model")
    if case.narrowed_by == "autocast":
        inputs = model.inputs(prompt) | {"use_cache": True}
        output = call(subject.models.under_autocast, model.module, narrow, **inputs, into="output")
    else:
        output = model.run(prompt, use_cache=True)
    expected = model.truth.run(prompt)
    with where_offered("keys"):
        model.require("a readable cache")
        held = call(subject.caches.stored, output.past_key_values, 0, prompt.length, 8, into="held")
        assert_conforms("keys", held["keys"], expected.keys[0][:, :, -8:].transpose(1, 2))
    assert_conforms("logits", output.logits[:, -8:], expected.logits[:, -8:])


@each(family=EVERY, dtype=["float16"], weight=1.3)
@each(family=EVERY, dtype=["bfloat16", "float64"], weight=0.4)
@given(case=passes.loud_passes())
def test_large_values_do_not_overflow(subject, case):
    """With padding and large scores or activations, real tokens keep finite and right logits, in
    one pass and over a cache. Norms, masks and softmax must leave room for that."""
    model, prompt, cut = subject.build(case.model), case.prompt, case.cut
    expected = model.truth.run(prompt)
    logits = model.run(prompt).logits
    assert_equal(
        "real logits are finite", call(subject.models.all_finite, logits[expected.real]), True
    )
    assert_conforms("one pass: logits", logits, expected.logits, where=expected.real)
    cache = model.feed(prompt.columns(0, cut), 0, None, "default").past_key_values
    rest = model.feed(prompt, cut, cache, "default").logits
    assert_conforms(
        "over a cache: logits", rest, expected.logits[:, cut:], where=expected.real[:, cut:]
    )
