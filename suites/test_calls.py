"""Calls with any arguments, and with arguments left out, give what the build before gave."""

from functools import partial

from hypothesis import given

from tconform.cases import calls, settings
from tconform.testing import EVERY, assert_same_results, call, each


@each(family=EVERY, weight=2.5)
@given(case=calls.forward_calls())
def test_any_pass_gives_the_same(subject, case):
    """A pass gives the same outputs and gradients on both builds, and leaves its arguments alone,
    for any mix of masks, positions, caches, labels, modes and flags in the call or the config."""
    model = subject.build(case.model, subject.new_config(case.model, **case.config))
    assert_same_results("the pass", partial(subject.calls.forward, model, case), model.module)


@each(family=EVERY, mode=list(settings.MODES), weight=0.7)
@given(case=settings.decodings())
def test_any_decoding_gives_the_same(subject, case):
    """`generate` gives the same tokens, scores, states and stream on both builds, and changes the
    same things, for any mix of settings from any source. Other sampled tokens do not block."""
    model = subject.build(case.model)
    decode, seeded = partial(subject.calls.decode, model, case), "tokens" * case.samples
    assert_same_results("generate", decode, model.module, seeded_from=seeded)


@each(family=EVERY, weight=4)
@given(case=settings.processor_calls())
def test_any_processor_gives_the_same(subject, case):
    """A logits processor or a stopping criterion that is called on its own gives the same on both
    builds, for awkward arguments and for scores that are tied or banned."""
    subject.prepare(case.model)
    for kind in settings.KINDS_OF_SCORES:
        given = (subject.processors.processed, case.name, case.prompt.ids, kind, settings.SCORED)
        arguments = subject.calls.materialised(case.arguments)
        assert_same_results(f"{case.name}, {kind}", partial(call, *given, **arguments))


@each(family=EVERY)
@given(case=calls.cache_calls())
def test_any_use_of_a_cache_gives_the_same(subject, case):
    """A cache has the same lengths and gives the same logits on both builds after any operations,
    also those on an empty or full cache and those that ask for nothing or for too much."""
    model, helpers = subject.build(case.model), subject.caches
    cache = model.new_cache(case.name, case.prompt.batch, case.options["capacity"])

    def after(operation, value):
        nonlocal cache
        results, arguments = {}, subject.calls.materialised({operation: value})
        if operation == "feed":
            ids = case.prompt.ids[:, :value]
            start = call(helpers.cached_length, cache, into="start")
            output = call(subject.models.feed, model.module, cache, start, input_ids=ids)
            results["logits"] = output.logits
        elif operation == "early_initialization":
            sizes = (case.prompt.batch, case.model.kv_heads, case.model.head_dim)
            cache.early_initialization(*sizes, model.module.dtype, model.module.device)
        elif operation == "copy":
            cache = call(helpers.copied_by, cache, value, into="cache")
        else:
            getattr(cache, operation)(*[arguments[operation]] * (value is not None))
        return results | {
            "lengths": call(helpers.lengths_of, cache, case.model.layers, into="lengths")
        }

    for number, (operation, value) in enumerate(case.steps, start=1):
        assert_same_results(f"step {number}, {operation}", partial(after, operation, value))
    assert_same_results("at the end", partial(call, helpers.claims_of, cache))
