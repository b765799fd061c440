"""One plain pass."""

from hypothesis import given

from tconform.cases import passes
from tconform.testing import ATTENTIONS, EVERY, OTHERS, assert_at_least, assert_conforms, call, each
from tconform.testing.tolerance import SENSITIVE


@each(family=EVERY, attention=ATTENTIONS, weight=2)
@each(family=EVERY, values=["awkward"], weight=0.8)
@each(family=OTHERS, given=["embeddings"], weight=0.2)
@given(case=passes.plain_passes())
def test_logits_equal_the_reference(subject, case):
    """A model of any shape gives the logits that its paper defines, from ids or from embeddings.
    With no reference, it gives those of its own plain pass."""
    model = subject.build(case.model)
    output = model.run(case.prompt)
    assert_conforms("logits", output.logits, model.truth.run(case.prompt).logits)


@each(family=OTHERS, options=["defaults"], weight=0.05)
@given(case=passes.plain_passes())
def test_the_model_is_sensitive(subject, case):
    """Changing a token moves the next one's logits far past the tolerance. Without that, a model
    could agree with itself on every path by ignoring its input."""
    model = subject.build(case.model)
    moved = call(subject.architectures.sensitivity, model.module, case.prompt.ids, into="moved")
    assert_at_least("change of the last logits", moved, SENSITIVE)
