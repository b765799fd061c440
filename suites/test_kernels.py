"""Other kernels and compilers compute what the plain ones compute."""

from hypothesis import given

from tconform.cases import kernels
from tconform.testing import (
    EVERY,
    assert_at_least,
    assert_conforms,
    assert_equal,
    call,
    each,
    unsupported_on,
)
from tconform.testing.endings import NoKernel

NO_KERNEL = ("No available kernel", "No viable backend")


def assert_prefills_and_decodes(model, case, cache, kind, **options):
    expected = model.truth.run(case.prompt)
    for start, stop in case.pieces:
        output = model.feed(case.prompt.columns(0, stop), start, cache, kind, **options)
        cache, real = output.past_key_values, expected.real[:, start:stop]
        name = f"tokens {start} to {stop}: logits"
        assert_conforms(name, output.logits, expected.logits[:, start:stop], where=real)


@each(family=EVERY, backend=["math", "flash"], weight=0.3, needs="real device")
@each(family=EVERY, backend=["efficient", "cudnn"], weight=0.3, needs="gpu")
@given(case=kernels.kernel_runs())
def test_sdpa_backend_equals_the_reference(subject, case):
    """Whichever kernel torch picks for sdpa, the logits are the same (torch's docs of
    `scaled_dot_product_attention`). The check confirms that the kernel it asks for is what ran."""
    model = subject.build(case.model)
    expected = model.truth.run(case.prompt)
    inputs = model.inputs(case.prompt)
    with unsupported_on(RuntimeError, saying=NO_KERNEL, kind=NoKernel):
        ran = call(subject.kernels.with_backend, model.module, case.backend, **inputs, into="ran")
    assert_equal("kernels that ran", ran["kernels"], [case.backend])
    assert_conforms("logits", ran["logits"], expected.logits, where=expected.real)


@each(family=EVERY, attention=["flex_attention"], weight=0.01, needs="compiler")
@each(family=EVERY, attention=["flash_attention_2"], weight=0.5, needs="gpu")
@given(case=kernels.kernel_runs())
def test_fused_attention_equals_the_reference(subject, case):
    """Flex attention and FlashAttention 2 are exact (Dong et al. 2024; Dao 2023)."""
    model = subject.build(case.model)
    with subject.compiling():
        assert_prefills_and_decodes(model, case, None, "default")


@each(family=EVERY, cache=["offloaded"], weight=0.5, needs="gpu")
@given(case=kernels.kernel_runs())
def test_offloading_changes_nothing(subject, case):
    """A cache that keeps its layers on the CPU gives the same logits (transformers' docs)."""
    model = subject.build(case.model)
    model.require("offloaded cache")
    cache = call(subject.caches.offloaded_cache, into="cache")
    assert_prefills_and_decodes(model, case, cache, "dynamic")
    assert_at_least("layers on the CPU", call(subject.caches.layers_on_cpu, cache), 1)


@each(family=EVERY, cache=["static"], weight=0.01, needs="compiler")
@given(case=kernels.kernel_runs())
def test_compiled_decoding_equals_the_reference(subject, case):
    """A model with a static cache can be compiled, and decodes the same (transformers' docs)."""
    model = subject.build(case.model)
    cache = model.new_cache("static", case.prompt.batch, case.prompt.length + 2)
    with subject.compiling():
        graphs = call(subject.kernels.compile_decoding, model.module, into="graphs")
        assert_prefills_and_decodes(model, case, cache, "static")
    assert_at_least("compiled graphs", call(len, graphs), 1)
