"""Caches: however a sequence gets into one, the model computes what one whole pass computes."""

from itertools import pairwise

import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import caches
from tconform.testing import (
    ATTENTIONS,
    EVERY,
    OTHERS,
    ROTARY,
    WINDOWED,
    Unsupported,
    assert_at_least,
    assert_conforms,
    assert_equal,
    call,
    each,
    may_refuse,
    where_offered,
)

DRIVERS = ("loop", "generate")
# How torch turns down a write past the end of a cache, or a mask that is wider than it.
OVERFLOWS = (
    "is out of bounds for dimension",
    "must match the size of tensor b",
    "must match the existing size",
    "max_cache_len",
)


def assert_fed(name, output, expected, start, stop):
    logits, real = expected.logits[:, start:stop], expected.real[:, start:stop]
    assert_conforms(f"{name}: logits", output.logits, logits, where=real)


def assert_holds(name, cache, expected):
    """The cache holds the keys and values that later tokens can still see, and says how many."""
    description, seen = cache.model.drawn, cache.held.length
    if cache.model.lacks("a readable cache"):
        return
    for layer in range(description.layers):
        span = description.span(layer)
        count = min(seen, span - 1) if span else seen
        held, newest = cache.stored(layer, count), slice(seen - count, seen)
        for part, states in [("keys", expected.keys), ("values", expected.values)]:
            wanted, real = states[layer][:, :, newest].transpose(1, 2), expected.real[:, newest]
            assert_conforms(f"{name}: layer {layer} {part}", held[part], wanted, where=real)
    # Past a window, releases differ on whether the length counts what was dropped.
    if seen < (description.active_window or seen + 1):
        assert_equal(f"{name}: length", cache.length(), seen)


@each(
    family=EVERY, attention=ATTENTIONS, cache=["default", "legacy", "dynamic", "static"], weight=0.6
)
@each(family=WINDOWED, attention=ATTENTIONS, cache=["sliding"])
@each(family=EVERY, values=["awkward"], cache=["default", "static"], weight=0.4)
@each(family=OTHERS, pieces=["tokens", "chunks"], weight=0.3)
@given(case=caches.split_prompts())
def test_any_split_equals_one_pass(subject, case):
    """Feeding a prompt through a cache in pieces gives the logits of the whole prompt.

    Promised by transformers' caching guide: a cache only saves work.
    """
    model = subject.build(case.model)
    model.require("causality")
    cache, expected = subject.cache(model, case), model.truth.run(case.prompt)
    keyword = {"keyword": "past_key_values"} if case.old_keyword else {}
    for start, stop in case.pieces:
        peeks = case.last_without_use_cache and stop == case.prompt.length
        name = f"tokens {start} to {stop}" + " without use_cache" * peeks
        output = cache.feed(case.prompt.columns(0, stop), use_cache=not peeks, **keyword)
        assert_fed(name, output, expected, start, stop)
        # Also after the first piece, since a later one may never be reached.
        if (start == 0 or stop == case.prompt.length) and not peeks:
            assert_holds(name, cache, expected)


@each(family=EVERY, cache=["dynamic"], weight=2.5)
@each(family=EVERY, cache=["static"], weight=1.5)
@each(family=WINDOWED, cache=["trimmed"], weight=4)
@each(family=WINDOWED, cache=["sliding"], weight=1.5)
@each(family=ROTARY, cache=["sink"], weight=0.3)
@given(case=caches.cache_operations())
def test_operations_keep_it_right(subject, case):
    """After any crops, resets, reorderings, selections, copies and round trips, a cache behaves as
    one that was fed the remaining tokens: same logits, keys, values and length.

    Promised by the docstrings of the cache classes.
    """
    model = subject.build(case.model)
    cache = subject.cache(model, case)
    cache.feed(case.prompt)
    for name, operation in case.steps:
        if operation.name == "feed":
            output = cache.feed(operation.applied_to(cache.held))
            expected = model.truth.run(cache.held)
            assert_fed(name, output, expected, cache.start, cache.held.length)
            assert_holds(name, cache, expected)
        else:
            cache.apply(name, operation)


@each(family=EVERY, weight=0.6)
@given(case=caches.overflows())
def test_overflow_raises_or_stays_right(subject, case):
    """A static cache that is fed more than it can hold raises, or still gives the right logits.

    Its documented capacity is `max_cache_len`. With a window it rolls by design, so there it is
    only filled.
    """
    model = subject.build(case.model)
    cache = model.new_cache("static", case.prompt.batch, case.capacity)
    expected = model.truth.run(case.prompt)
    if not case.model.active_window:
        with where_offered("capacity"):
            model.require("a stated capacity")
            assert_equal("capacity", cache.get_max_length(), case.capacity)
    for start, stop in case.pieces:
        overflows = stop > case.capacity
        if overflows and case.model.active_window:
            raise Unsupported("nothing is promised of a rolling cache past its capacity")
        if overflows and subject.device == "cuda":
            raise Unsupported("on a GPU, an index out of range takes the process with it")
        with may_refuse(IndexError, RuntimeError, ValueError, saying=OVERFLOWS * overflows):
            output = model.feed(case.prompt.columns(0, stop), start, cache, "static")
        name = f"tokens {start} to {stop}" + ", past capacity" * overflows
        assert_fed(name, output, expected, start, stop)


def assert_streams(subject, case):
    """Each token's logits are those of a fresh pass over the tokens that the cache has kept."""
    model, prompt = subject.build(case.model), case.prompt
    cache = model.new_cache("sink", prompt.batch, case.capacity, case.sinks)
    stops = range(case.prefill, prompt.length + 1)
    if case.driver == "generate":
        arguments = (model.module, prompt.ids, case.prefill, cache)
        scores = call(subject.generation.scores_along, *arguments, into="scores")
    for step, stop in enumerate(stops):
        if case.driver == "generate":
            actual = scores[step]
        else:
            start = stop - 1 if step else 0
            places = torch.arange(start, stop).clamp(max=case.capacity - 1)[None]
            positions = {"position_ids": places} if case.gives_positions else {}
            output = model.feed(prompt.columns(0, stop), start, cache, "sink", **positions)
            cache, actual = output.past_key_values, output.logits[:, -1]
        expected = model.truth.run(case.kept(stop))
        assert_conforms(f"token {stop}, {case.phase(stop)}: logits", actual, expected.logits[:, -1])
    assert_holds("at the end", subject.holding(model, "sink", cache, case.kept(stop)), expected)


@each(family=ROTARY, attention=ATTENTIONS, driver=DRIVERS, weight=0.3)
@given(case=caches.filling_streams())
def test_sink_equals_no_cache_until_it_evicts(subject, case):
    """A SinkCache changes nothing while all tokens fit into it (Xiao et al. 2023)."""
    assert_streams(subject, case)


@each(family=ROTARY, attention=ATTENTIONS, driver=DRIVERS, weight=0.3)
@given(case=caches.evicting_streams())
def test_sink_equals_the_kept_tokens(subject, case):
    """Once a SinkCache evicts, one layer sees the sinks and the newest tokens, numbered by their
    place in the cache (Xiao et al. 2023)."""
    assert_streams(subject, case)


@each(family=EVERY, attention=ATTENTIONS, weight=0.5)
@given(case=caches.overlong_streams())
def test_eviction_keeps_what_it_declares(subject, case):
    """A plug-in that evicts gives the reference's logits over the tokens that its `keep` names, at
    their original or renumbered positions as it declares, and really does forget the rest."""
    policy = subject.eviction()
    prompt, kept = case.stream(policy.budget), policy.kept
    layers = 1 if policy.renumbers else case.model.layers
    description = replace(case.model, layers=layers, max_positions=max(64, prompt.length))
    model = subject.build(description)
    cache = model.new_cache("default", prompt.batch, 0)
    if not policy.renumbers:
        slots = range(prompt.length)
        visible = torch.tensor([[[key in kept(query) for key in slots] for query in slots]])
        masked = model.truth.run(prompt, visible).logits

    for start, stop in pairwise([0, *range(min(case.cut, policy.budget), prompt.length + 1)]):
        output = model.feed(prompt.columns(0, stop), start, cache, "default")
        cache, last = output.past_key_values, output.logits[:, -1]
        if policy.renumbers:
            expected = model.truth.run(prompt.only(kept(stop - 1))).logits[:, -1]
        else:
            expected = masked[:, stop - 1]
        phase = "evicting" if stop > policy.budget else "with room"
        assert_conforms(f"token {stop}, {phase}: logits", last, expected)
    unevicted = model.truth.run(prompt).logits[:, -1]
    moved = call(subject.models.largest_gap, last, unevicted, into="gap")
    assert_at_least("distance from no eviction", moved, 1e-4)


@each(family=EVERY, attention=ATTENTIONS, weight=0.5)
@given(case=caches.overlong_streams())
def test_eviction_keeps_what_it_reports(subject, case):
    """A plug-in that chooses what to evict by the data gives the reference's logits over the tokens
    that its `kept` reports for each layer and head, at their original positions."""
    report = subject.eviction_report()
    prefill = 12 + case.cut % 4
    prompt = case.stream(prefill).with_positions()
    model = subject.build(replace(case.model, max_positions=64))
    cache, shape = model.new_cache("default", prompt.batch, 0), (prompt.length,) * 2
    visible = torch.ones(case.model.layers, prompt.batch, case.model.heads, *shape).tril().bool()
    outputs = {}
    for start, stop in pairwise([0, *range(prefill, prompt.length + 1)]):
        output = model.feed(prompt.columns(0, stop), start, cache, "default")
        cache, outputs[stop] = output.past_key_values, output.logits[:, -1]
        for layer, kept in enumerate(report(model, cache, stop)):
            visible[layer, :, :, stop:, : kept.shape[-1]] &= kept[:, :, None]
    expected = model.truth.run(prompt, visible).logits
    for stop, logits in outputs.items():
        assert_conforms(f"token {stop}: logits", logits, expected[:, stop - 1])
