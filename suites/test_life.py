"""A model's whole life: whatever has happened to it, it computes what its weights say."""

from functools import partial

from hypothesis import given

from tconform.cases import life
from tconform.testing import EVERY, OTHERS, assert_conforms, call, each


@each(family=EVERY)
@each(family=OTHERS, weight=0.1)
@given(case=life.lives())
def test_nothing_leaves_a_trace(subject, case):
    """After any passes, decoding, exceptions, changes of mode, copies, saving, casting, resizing
    and tying, a model gives the logits that it gave at first. After a training step, it gives those
    of a new model with the same weights, so tied weights have stayed tied."""
    model, known = subject.build(case.model), slice(case.model.vocab)
    module, expected = model.module, model.truth.run(case.prompt).logits
    for number, event in enumerate(case.events, start=1):
        module = model.after(event, module)
        if event == "updated":
            twin = subject.plain_pass(partial(call, subject.life.newborn_twin, module, into="twin"))
            expected = twin.run(case.prompt).logits
        logits = module(**model.inputs(case.prompt), into="output").logits
        assert_conforms(
            f"step {number}, {event}: logits", logits[:, :, known], expected[:, :, known]
        )
