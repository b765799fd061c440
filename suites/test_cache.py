"""Caches: however a sequence gets into one, the model computes what one whole pass computes."""

from contextlib import nullcontext
from itertools import pairwise

import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import caches
from tconform.cases.models import ATTENTIONS
from tconform.checking import oracle
from tconform.checking.checks import each
from tconform.checking.compare import assert_at_least, assert_conforms, assert_equal
from tconform.checking.traced import Unsupported, call, may_refuse, where_offered
from tconform.model.families import EVERY, ROTARY, WINDOWED

DRIVERS = ("loop", "generate")
# How torch turns down a write past the end of a cache, or a mask that is wider than it.
OVERFLOWS = ("is out of bounds for dimension", "must match the size of tensor b", "max_cache_len")


def assert_fed(name, output, expected, start, stop):
    assert_conforms(
        f"{name}: logits",
        output.logits,
        expected.logits[:, start:stop],
        where=expected.real[:, start:stop],
    )


def assert_holds(name, subject, model, cache, expected, seen):
    """The cache holds the keys and values that later tokens can still see, and says how many."""
    description = model.description
    if model.lacks("a readable cache"):
        return
    for layer in range(description.layers):
        span = description.span(layer)
        count = min(seen, span - 1) if span else seen
        held = call(subject.caches.stored, cache, layer, seen, count, into="held")
        newest = slice(seen - count, seen)
        for part, states in [("keys", expected.keys), ("values", expected.values)]:
            assert_conforms(
                f"{name}: layer {layer} {part}",
                held[part],
                states[layer][:, :, newest].transpose(1, 2),
                where=expected.real[:, newest],
            )
    # Past a window, releases differ on whether the length counts what was dropped.
    if seen < (description.active_window or seen + 1):
        assert_equal(f"{name}: length", call(subject.caches.cached_length, cache), seen)


@each(
    family=EVERY, attention=ATTENTIONS, cache=["default", "legacy", "dynamic", "static"], weight=0.6
)
@each(family=WINDOWED, attention=ATTENTIONS, cache=["sliding"])
@given(case=caches.split_prompts())
def test_any_split_equals_one_pass(subject, case):
    """Feeding a prompt through a cache in pieces gives the logits of the whole prompt.

    Promised by transformers' caching guide: a cache only saves work.
    """
    model = subject.build(case.model)
    cache = model.new_cache(case.cache, case.prompt.batch, case.capacity)
    expected = oracle.run(case.model, case.prompt)
    keyword = {"keyword": "past_key_values"} if case.old_keyword else {}
    for start, stop in case.pieces:
        peeks = case.last_without_use_cache and stop == case.prompt.length
        piece = case.prompt.columns(0, stop)
        output = model.feed(piece, start, cache, case.cache, use_cache=not peeks, **keyword)
        name = f"tokens {start} to {stop}" + " without use_cache" * peeks
        assert_fed(name, output, expected, start, stop)
        if peeks:
            return
        if not case.keeps_own_cache:
            cache = output.past_key_values
        if case.cache == "legacy":
            cache = call(subject.caches.as_tuples, cache, into="cache")
        # Also after the first piece, since a later one may never be reached.
        if start == 0 or stop == case.prompt.length:
            assert_holds(name, subject, model, cache, expected, stop)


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
    cache = model.new_cache(case.cache, case.prompt.batch, case.capacity)
    # A trimmed cache may refuse to roll back, unless it was asked to keep what that takes.
    forgets = case.cache == "trimmed" and not case.records_past
    if case.records_past:
        model.require("crop past a window")
        cache.activate_past_recording()
    held = case.prompt
    cache = model.feed(held, 0, cache, case.cache).past_key_values
    for step, operation in enumerate(case.operations, start=1):
        name, before, held = f"step {step}, {operation.name}", held, operation.applied_to(held)
        if operation.name == "feed":
            output = model.feed(held, before.length, cache, case.cache)
            cache, expected = output.past_key_values, oracle.run(case.model, held)
            assert_fed(name, output, expected, before.length, held.length)
            assert_holds(name, subject, model, cache, expected, held.length)
        elif operation.name == "copy":
            original, cache = cache, model.operate(cache, case.cache, operation, before.batch)
            model.feed(held.extended([[1]] * held.batch), held.length, original, case.cache)
        elif operation.name in {"split", "legacy", "rebuild"}:
            forgets |= operation.with_config  # which makes it a trimmed cache
            with where_offered(name):
                cache = model.operate(cache, case.cache, operation, before.batch)
        else:
            with (
                may_refuse(RuntimeError, ValueError, saying=("`crop`",))
                if forgets
                else nullcontext()
            ):
                cache = model.operate(cache, case.cache, operation, before.batch)


@each(family=EVERY, weight=0.6)
@given(case=caches.overflows())
def test_overflow_raises_or_stays_right(subject, case):
    """A static cache that is fed more than it can hold raises, or still gives the right logits.

    Its documented capacity is `max_cache_len`; nothing allows it to forget in silence.
    """
    model = subject.build(case.model)
    cache = model.new_cache("static", case.prompt.batch, case.capacity)
    expected = oracle.run(case.model, case.prompt)
    if not case.model.active_window:
        with where_offered("capacity"):
            model.require("a stated capacity")
            assert_equal("capacity", cache.get_max_length(), case.capacity)
    for start, stop in case.pieces:
        piece = case.prompt.columns(0, stop)
        if stop <= case.capacity:
            assert_fed(
                f"tokens {start} to {stop}",
                model.feed(piece, start, cache, "static"),
                expected,
                start,
                stop,
            )
            continue
        if subject.device != "cpu":
            raise Unsupported("on a GPU, an index out of range takes the process with it")
        with may_refuse(IndexError, RuntimeError, ValueError, saying=OVERFLOWS):
            output = model.feed(piece, start, cache, "static")
        assert_fed(f"tokens {start} to {stop}, past capacity", output, expected, start, stop)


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
        expected = oracle.run(case.model, case.kept(stop))
        assert_conforms(f"token {stop}, {case.phase(stop)}: logits", actual, expected.logits[:, -1])
    assert_holds("at the end", subject, model, cache, expected, case.capacity)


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
        masked = oracle.run(description, prompt, visible).logits

    for start, stop in pairwise([0, *range(min(case.cut, policy.budget), prompt.length + 1)]):
        output = model.feed(prompt.columns(0, stop), start, cache, "default")
        cache, last = output.past_key_values, output.logits[:, -1]
        if policy.renumbers:
            expected = oracle.run(description, prompt.only(kept(stop - 1))).logits[:, -1]
        else:
            expected = masked[:, stop - 1]
        phase = "evicting" if stop > policy.budget else "with room"
        assert_conforms(f"token {stop}, {phase}: logits", last, expected)
    unevicted = oracle.run(description, prompt).logits[:, -1]
    moved = call(subject.models.largest_gap, last, unevicted, into="gap")
    assert_at_least("distance from no eviction", moved, 1e-4)
