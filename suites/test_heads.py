"""The heads for classifying sequences and tokens, and for answering questions."""

from dataclasses import replace
from functools import partial

import torch
from hypothesis import given

from tconform.cases import loading
from tconform.reference.weights import seeded_weight
from tconform.testing import EVERY, assert_conforms, assert_same_results, call, each, may_refuse


def head_logits(model, name, states, width, *, biased):
    logits = (
        states @ seeded_weight(f"{name}.weight", (width, states.shape[-1]), model.seed).double().T
    )
    return logits + seeded_weight(f"{name}.bias", (width,), model.seed) if biased else logits


@each(family=EVERY, weight=1.2)
@given(case=loading.head_calls())
def test_a_head_reads_the_last_states(subject, case):
    """Each head is a linear map of the last hidden states. A sequence is classified by its last
    token that is not padding (the heads' docstrings). The losses are the same on both builds."""
    description, prompt, body = case.model, case.prompt, subject.build(case.model)
    module = subject.with_head(description, f"AutoModelFor{case.name}", **case.config)
    inputs = replace(body, make=lambda: module).inputs(prompt)
    states, width = body.truth.run(prompt).hidden[-1], case.config.get("num_labels", 2)
    has_no_pad = description.pad_token is None and prompt.batch > 1
    with may_refuse(ValueError, saying=("no padding token",) * has_no_pad):
        output = module(**inputs, into="output")
    if case.name == "QuestionAnswering":
        expected = head_logits(description, "qa_outputs", states, 2, biased=True)
        assert_conforms("start logits", output.start_logits, expected[..., 0], where=prompt.real)
        assert_conforms("end logits", output.end_logits, expected[..., 1], where=prompt.real)
    elif case.name == "TokenClassification":
        expected = head_logits(description, "score", states, width, biased=True)
        assert_conforms("logits", output.logits, expected, where=prompt.real)
    else:
        sees_no_padding = prompt.embeds or description.pad_token is None
        counts = prompt.ids != (-1 if sees_no_padding else description.pad_token)
        last = (torch.arange(prompt.length) * counts).argmax(1)
        rows, expected = (
            torch.arange(prompt.batch),
            head_logits(description, "score", states, width, biased=False),
        )
        assert_conforms(
            "logits", output.logits, expected[rows, last], where=prompt.real[rows, last]
        )
    given = (module, case.name, case.options["labels"], prompt.ids)
    assert_same_results(
        "with labels", partial(call, subject.heads.head_outputs, *given, **inputs | case.arguments)
    )
