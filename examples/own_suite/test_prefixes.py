"""A suite of one's own. Run it with `tconform matrix 4.57 latest --suite examples/own_suite`."""

from dataclasses import dataclass

import torch
from hypothesis import assume, example, given
from hypothesis import strategies as st

from tconform.testing import (
    ATTENTIONS,
    USUAL,
    ModelSpec,
    Prompt,
    assert_conforms,
    assert_unchanged,
    each,
    plain_passes,
)


@each(family=USUAL, attention=ATTENTIONS)
@given(case=plain_passes(), cut=st.integers(1, 5))
def test_a_prefix_gives_the_first_logits(subject, case, cut):
    """Running only the first tokens of a prompt gives the first logits of the whole prompt."""
    assume(cut < case.prompt.length)
    model = subject.build(case.model)
    logits = model.run(case.prompt.columns(0, cut)).logits
    assert logits.shape[1] == cut
    assert_conforms("logits", logits, model.truth.run(case.prompt).logits[:, :cut])


@each(family="gpt2")
@given(tokens=st.lists(st.integers(0, 31), min_size=2, max_size=8))
def test_gpt2_decodes_as_it_reads(subject, tokens):
    """GPT-2 has no reference, so its own plain pass is the truth for a step over the cache."""
    config = {"vocab_size": 32, "n_embd": 16, "n_layer": 2, "n_head": 2}
    model = subject.build(ModelSpec(model_type="gpt2", config=config))
    prompt = Prompt(tokens=(tuple(tokens),))
    cache = model.feed(prompt.columns(0, -1)).past_key_values
    step = model.feed(prompt, prompt.length - 1, cache)
    assert_conforms("last logits", step.logits, model.truth.run(prompt).logits[:, -1:])


@dataclass(frozen=True)
class Scores:
    values: list[float]
    temperature: float


@each()
@given(case=st.builds(Scores, st.lists(st.floats(-9, 9), min_size=1), st.floats(0.1, 2)))
@example(case=Scores([0.0, 0.0], 1.0))
def test_a_temperature_means_the_same(subject, case):
    """This needs no model and no truth: each build is compared with the one before it."""
    warper = subject.transformers.TemperatureLogitsWarper(case.temperature)
    assert_unchanged("scores", warper(None, torch.tensor([case.values])))
