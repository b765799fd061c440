"""`generate`, in every mode, against small reference decoders."""

import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import generation
from tconform.reference.evidence import CONVINCING, evidence_of_bias
from tconform.testing import (
    EVERY,
    OTHERS,
    assert_at_least,
    assert_at_most,
    assert_conforms,
    assert_equal,
    assert_unchanged,
    call,
    each,
    where_offered,
)
from tconform.testing.traced import unwrap


@each(family=EVERY, mode=["greedy", "sample", "beam"], weight=2)
@each(family=EVERY, mode=["assisted", "lookup"], weight=1.5)
@each(family=EVERY, mode=["contrastive", "chunked"])
@each(family=EVERY, values=["awkward"], mode=["greedy", "beam", "assisted", "lookup"], weight=0.3)
@each(family=OTHERS, mode=["greedy"], weight=0.2)
@each(family=OTHERS, mode=["sample", "beam", "assisted", "lookup", "chunked", "static"], weight=0.1)
@given(case=generation.generations())
def test_decoding_equals_the_reference(subject, case):
    """Each mode gives the scores and tokens that its paper defines, whatever the cache, padding,
    processors, stop tokens and earlier calls. Assistants, prompt lookup and chunked prefill give
    those of greedy decoding. Nothing is compared past a near tie. Sampling is judged along the
    tokens that the build chose.

    Promised by transformers' generation strategies guide and `GenerationConfig`.
    """
    assert_decodes(subject, case)


@each(family=EVERY, mode=["greedy", "sample", "beam", "assisted"], weight=0.3)
@given(case=generation.conflicting_settings())
def test_the_callers_settings_win(subject, case):
    """A keyword beats a passed `GenerationConfig`, and both beat the model's own or saved settings,
    also with a value that is the library's default. What the caller leaves out comes from those.

    Promised by the docstring of `generate`.
    """
    assert_decodes(subject, case)


def assert_decodes(subject, case):
    model = subject.build(case.model)
    generated = subject.generator(model, case, case.draft and subject.build(case.draft)).run()
    expected = model.truth.generate(case, unwrap(generated.sequences[:, case.echoed :].tolist()))
    if case.rules.do_sample:
        assert_unchanged("sampled tokens", generated.sequences, seeded=True)
    assert_took_effect(model, case, generated.passes, expected)
    assert_tokens(case, generated.sequences, expected)
    if case.returns != "tokens":
        assert_steps(subject, model, case, generated.output, expected)
        assert_transitions(model, case, generated.output, expected)
        assert_continues(subject, model, case, generated.output, expected)


def assert_steps(subject, model, case, output, expected):
    if expected.complete:
        assert_equal("number of steps", call(len, output.scores), len(expected.steps))
    for index, step in enumerate(expected.steps):
        scores = call(subject.generation.nth, output.scores, index, into="scores")
        assert_conforms(f"step {index}: scores", scores, step.scores, where=step.live)
        with where_offered(name := f"step {index}: logits"):
            model.require("setting output_logits")
            logits = call(subject.generation.nth, output.logits, index, into="logits")
            assert_conforms(name, logits, step.logits, where=step.live)
        if case.returns == "states":
            state = call(subject.generation.last_state, output.hidden_states, index, into="state")
            assert_conforms(f"step {index}: hidden state", state, step.state, where=step.live)


def assert_took_effect(model, case, passes, expected):
    """What the model was fed shows that the cache, the chunks and the guesses were really used."""
    unread, guesses = case.prompt.length - case.warm, case.leaves_room_to_guess
    if case.draft:
        if guesses:
            assert_at_least("passes of the draft", call(len, passes), 1)
    elif case.lookup_tokens:
        if guesses:
            assert_at_least("tokens in the first pass", passes[0], unread + 1)
    else:
        assert_at_most(
            "tokens in the first pass", passes[0], min(case.chunk_size or unread, unread)
        )
        if case.cache != "none" and len(expected.steps) > 1 and not model.lacks("default cache"):
            assert_equal("tokens in the last pass", passes[-1], 1)


def assert_tokens(case, sequences, expected):
    assert_at_most("length", sequences.shape[1], case.echoed + case.rules.max_new_tokens)
    if not expected.complete:
        return
    prompt = case.prompt.repeated(case.rules.num_return_sequences)
    if case.echoed:
        assert_equal("prompt", sequences[:, : case.echoed], prompt.ids)
    longest = max(map(len, expected.tokens))
    for row, tokens in enumerate(expected.tokens):
        end = case.echoed + len(tokens)
        assert_equal(f"row {row}: tokens", sequences[row, case.echoed : end], tokens)
        padding = [case.rules.pad_token_id] * (longest - len(tokens))
        assert_equal(f"row {row}: padding", sequences[row, end:], padding)


def assert_transitions(model, case, output, expected):
    """`compute_transition_scores` finds each returned token's score among those of the steps."""
    if not expected.complete:
        return
    compute, arguments = model.module.compute_transition_scores, (output.sequences, output.scores)
    if case.rules.num_beams > 1:
        assert_conforms("beam scores", output.sequences_scores, torch.tensor(expected.row_scores))
        transitions = compute(*arguments, output.beam_indices, into="transitions")
    else:
        transitions = compute(*arguments, normalize_logits=True, into="transitions")
    for row, scores in enumerate(expected.token_scores):
        actual = transitions[row, : len(scores)]
        assert_conforms(f"row {row}: transitions", actual, torch.tensor(scores))


def assert_continues(subject, model, case, output, expected):
    """The returned cache is ready for a second call that goes on from the returned tokens."""
    # A row that has stopped has nothing to go on from.
    if not (case.continued and expected.complete) or len(set(map(len, expected.tokens))) > 1:
        return
    so_far = case.prompt.extended(expected.tokens).with_positions()
    with where_offered(name := "second call: scores"):
        model.require("a cache from generate")
        arguments = (model.module, so_far.ids, so_far.real.long(), output.past_key_values)
        scores = call(subject.generation.next_scores, *arguments, into="scores")
        assert_conforms(name, scores, model.truth.run(so_far).logits[:, -1])


@each(family=EVERY, scaling=["longrope"], weight=0.6)
@given(case=generation.switching_generations())
def test_decoding_starts_over_at_the_switch(subject, case):
    """Past the trained length, every token is turned by LongRoPE's long factors (Ding et al. 2024).
    Phi-3's `generate` promises to drop the keys that were made with the short ones."""
    model = subject.build(case.model)
    output = subject.generator(model, case)(case.prompt)
    assert_steps(subject, model, case, output, model.truth.generate(case))


@each(family=EVERY, weight=0.2)
@given(case=generation.sampled_chains())
def test_sampling_keeps_the_distribution(subject, case):
    """Each row and each step draws its token anew from the scores, however it uses random numbers.

    The test is statistical. An honest sampler fails it at most once in a million cases.
    """
    model = subject.build(case.model)
    chains, table = subject.generator(model, case)(case.prompt), next_token_table(model, case.rules)
    evidence = call(evidence_of_bias, chains, table, table, into="evidence")
    assert_at_most("evidence of bias", evidence, CONVINCING)


@each(family=EVERY, weight=0.1)
@given(case=generation.assisted_chains())
def test_assisted_sampling_keeps_the_distribution(subject, case):
    """Whatever the draft proposes, sampled tokens follow the target (Leviathan et al. 2023).

    The test is statistical. An honest sampler fails it at most once in a million chains.
    """
    model = subject.build(case.model)
    # A firm draft shows a wrong correction after a rejection; an even one, a draft that cheats.
    even = replace(case, draft=generation.with_opinions(case.draft, 0.3))
    even = replace(even, rules=replace(case.rules, max_new_tokens=60))
    for name, run in [("firm draft", case), ("even draft", even)]:
        draft = subject.build(run.draft)
        passes = call(subject.models.watch, draft.module, into="passes")
        chain = subject.generator(model, run, draft)(case.prompt).sequences[0]
        tables = [next_token_table(one, case.rules) for one in (model, draft)]
        evidence = call(evidence_of_bias, chain, *tables, into="evidence")
        assert_at_most(f"{name}: evidence of bias", evidence, CONVINCING)
        assert_at_least(f"{name}: passes", call(len, passes), 1)


def next_token_table(model, rules):
    return model.truth.next_token_table(model.drawn.vocab, rules.temperature)
