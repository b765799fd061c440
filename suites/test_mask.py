"""Masks: who sees whom."""

import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import passes
from tconform.testing import (
    ATTENTIONS,
    EVERY,
    OTHERS,
    WINDOWED,
    assert_conforms,
    assert_equal,
    call,
    each,
)


def altered(prompt, slots):
    """Return the prompt with other tokens in these slots."""
    rows = [
        [t % 7 + 1 + (t % 7 + 1 == t) if i in slots else t for i, t in enumerate(row)]
        for row in prompt.tokens
    ]
    return replace(prompt, tokens=tuple(map(tuple, rows)))


@each(family=EVERY, attention=ATTENTIONS, weight=0.8)
@each(family=OTHERS, weight=0.2)
@each(family=OTHERS, options=["defaults"], attention=["sdpa"], weight=0.15)
@given(case=passes.altered_futures())
def test_no_token_sees_the_future(subject, case):
    """Changing later tokens leaves earlier logits as they were (Vaswani et al. 2017)."""
    model, prompt, cut = subject.build(case.model), case.prompt, case.cut
    model.require("causality")
    model.truth.run(prompt)  # for the tolerance
    options = {} if case.use_cache is None else {"use_cache": case.use_cache}
    before = model.run(prompt, **options).logits
    after = model.run(altered(prompt, range(cut, prompt.length)), **options).logits
    assert_conforms("earlier logits", after[:, :cut], before[:, :cut], where=prompt.real[:, :cut])


@each(family=EVERY, attention=ATTENTIONS, weight=1.3)
@each(family=OTHERS, weight=0.3)
@given(case=passes.padded_passes())
def test_padding_changes_nothing(subject, case):
    """Tokens that `attention_mask` hides, on either side or in between, have no influence, and
    nothing becomes NaN, even in a row that is all padding (transformers' glossary)."""
    model = subject.build(case.model)
    logits = model.run(case.prompt).logits
    expected = model.truth.run(case.prompt)
    assert_conforms("logits", logits, expected.logits, where=expected.real)
    assert_equal("all logits are finite", call(subject.models.all_finite, logits), True)


@each(family=WINDOWED, attention=ATTENTIONS, weight=0.6)
@given(case=passes.windowed_passes())
def test_a_position_depends_on_exactly_its_window(subject, case):
    """In one layer, the last position depends on itself and the `sliding_window - 1` tokens before
    it, and on no others (Jiang et al. 2023)."""
    model, prompt = subject.build(case.model), case.prompt
    oldest = prompt.length - case.model.window
    before = model.run(prompt).logits[:, -1]
    assert_conforms("logits", before, model.truth.run(prompt).logits[:, -1])

    def with_other(slots):
        return model.run(altered(prompt, slots)).logits[:, -1]

    assert_conforms("the token just outside", with_other([oldest - 1]), before)
    # A window that is a little too wide fails the above already, and must not hide a lost one.
    longer = prompt.only([*range(prompt.length)] * 2)
    near, far = (
        model.run(p).logits[:, -1] for p in (longer, altered(longer, range(prompt.length)))
    )
    assert_conforms("tokens far outside", far, near)
    moved = model.truth.run(altered(prompt, [oldest])).logits[:, -1]
    assert_conforms("the oldest token inside", with_other([oldest]), moved)


@each(family=EVERY)
@each(family=OTHERS, weight=0.2)
@given(case=passes.rich_passes())
def test_sdpa_equals_eager(subject, case):
    """The attention implementation changes speed and nothing else (transformers' docs)."""
    sdpa, eager = (subject.build(replace(case.model, attention=a)) for a in ("sdpa", "eager"))
    real = eager.truth.run(case.prompt).real
    assert_conforms(
        "logits", sdpa.run(case.prompt).logits, eager.run(case.prompt).logits, where=real
    )


@each(family=EVERY)
@each(family=OTHERS, weight=0.1)
@given(case=passes.batches())
def test_rows_are_independent(subject, case):
    """A row gives the same logits in a batch as alone."""
    model = subject.build(case.model)
    expected = model.truth.run(case.prompt)
    together = model.run(case.prompt).logits
    assert_conforms("logits", together, expected.logits, where=expected.real)
    for row in (0, case.prompt.batch - 1):
        alone = model.run(case.prompt.rows([row])).logits
        assert_conforms(f"row {row} alone", alone[0], together[row], where=expected.real[row])


@each(family=EVERY, attention=ATTENTIONS, weight=0.8)
@given(case=passes.custom_masks())
def test_a_4d_mask_is_obeyed(subject, case):
    """A mask that says who sees whom replaces the causal one, also over a cache (transformers'
    attention guide)."""
    model, prompt, start = subject.build(case.model), case.prompt, case.cached
    model.require("4D masks")
    width = prompt.length + 2 * (case.cache == "static")
    cache = None
    if start:
        cache = model.new_cache(case.cache, prompt.batch, width)
        cache = model.feed(prompt.columns(0, start), 0, cache, case.cache).past_key_values
    additive = model.uses(f"additive 4D masks under {case.model.attention}")
    visible = case.visible[:, start:]
    mask = call(subject.models.four_d_mask, model.module, visible, width, additive, into="mask")
    output = model.feed(prompt, start, cache, case.cache, attention_mask=mask)
    expected = model.truth.run(prompt, case.visible)
    assert_conforms("logits", output.logits, expected.logits[:, start:])


@each(family=EVERY, attention=ATTENTIONS, weight=0.8)
@given(case=passes.packed_documents())
def test_packed_documents_stay_apart(subject, case):
    """Where `position_ids` start again, with no mask and no cache, a new document begins that sees
    nothing of those before it (transformers' guide to padding-free training)."""
    model = subject.build(case.model)
    model.require("packed documents")
    logits = model.run(case.prompt, use_cache=False).logits
    document = (case.prompt.position_ids == 0).cumsum(1)
    expected = model.truth.run(case.prompt, documents=document)
    assert_conforms("first documents", logits, expected.logits, where=document == 1)
    assert_conforms("later documents", logits, expected.logits, where=document > 1)


@each(family=EVERY, attention=ATTENTIONS, weight=1.3)
@each(family=OTHERS, weight=0.2)
@given(case=passes.passes_with_options())
def test_asking_for_more_changes_nothing(subject, case):
    """`use_cache`, `return_dict`, `logits_to_keep` and requests for attentions or hidden states
    leave the logits alone, and what is returned is what the model computed."""
    model, prompt, keep = subject.build(case.model), case.prompt, case.logits_to_keep
    expected = model.truth.run(prompt)
    options = case.options
    if keep is None:
        kept, output = slice(None), model.run(prompt, **options)
    else:
        model.require("logits_to_keep" if isinstance(keep, int) else "logits_to_keep by index")
        keep, kept = (
            (keep, slice(-keep, None)) if isinstance(keep, int) else (torch.tensor(keep),) * 2
        )
        inputs = model.inputs(prompt) | options
        output = call(subject.models.last_logits, model.module, keep, **inputs, into="output")
    logits = output.logits if case.return_dict else output[0]
    assert_conforms("logits", logits, expected.logits[:, kept], where=expected.real[:, kept])
    if case.return_dict and case.output_hidden_states:
        for depth, states in enumerate(expected.hidden):
            actual = output.hidden_states[depth]
            assert_conforms(f"hidden states {depth}", actual, states, where=expected.real)
    if case.return_dict and case.output_attentions and case.model.attention == "eager":
        for layer, shares in enumerate(expected.attentions):
            queries = expected.real[:, None].expand(shares.shape[:3])
            assert_conforms(f"attentions {layer}", output.attentions[layer], shares, where=queries)
