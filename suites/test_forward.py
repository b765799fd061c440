"""One plain pass."""

from hypothesis import given

from tconform.cases import passes
from tconform.testing import ATTENTIONS, EVERY, assert_conforms, each


@each(family=EVERY, attention=ATTENTIONS, weight=2)
@given(case=passes.plain_passes())
def test_logits_equal_the_reference(subject, case):
    """A model of any shape gives the logits that its paper defines, from ids or from embeddings."""
    model = subject.build(case.model)
    output = model.run(case.prompt)
    assert_conforms("logits", output.logits, model.truth.run(case.prompt).logits)
