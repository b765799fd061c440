"""One plain pass."""

from hypothesis import given

from tconform.cases import passes
from tconform.cases.models import ATTENTIONS
from tconform.checking import oracle
from tconform.checking.checks import each
from tconform.checking.compare import assert_conforms
from tconform.model.families import EVERY


@each(family=EVERY, attention=ATTENTIONS, weight=2)
@given(case=passes.plain_passes())
def test_logits_equal_the_reference(subject, case):
    """A model of any shape gives the logits that its paper defines, from ids or from embeddings."""
    output = subject.build(case.model).run(case.prompt)
    assert_conforms("logits", output.logits, oracle.run(case.model, case.prompt).logits)
