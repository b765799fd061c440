"""Continuous batching: a request's company makes no difference to it."""

import json

import msgspec
import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import batching
from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.testing import EVERY, assert_conforms, assert_equal, call, each
from tconform.testing.traced import unwrap


def plainly(data):
    return json.loads(msgspec.json.encode(data))


def served(subject, module, case):
    settings = call(subject.generation.generation_config, **plainly(case.rules), into="settings")
    config = call(subject.batching.batching_config, **case.settings, into="config")
    if case.driver == "generate_batch":
        prompts = [list(request.tokens) for request in case.requests]
        return call(subject.batching.all_at_once, module, prompts, settings, config, into="answers")
    usual = {"own": {}, "arrives_at": 0, "cancelled_at": None, "streaming": False}
    requests = [usual | plainly(request) for request in case.requests]
    return call(subject.batching.managed, module, requests, settings, config, into="answers")


def assert_answers(name, model, case, request, answer):
    """The answer is what the prompt gives alone. A sampled one is judged along its own tokens."""
    assert_equal(f"{name}: error", answer["error"], None)
    assert_equal(f"{name}: prompt", answer["prompt"], list(request.tokens))
    rules = replace(case.rules, num_return_sequences=1, **request.own)
    alone = Generation(model=case.model, prompt=Prompt(tokens=(request.tokens,)), rules=rules)
    expected = model.truth.generate(alone, [unwrap(answer["tokens"])])
    if expected.complete:
        assert_equal(f"{name}: tokens", answer["tokens"], expected.tokens[0])
        logprobs = call(torch.tensor, answer["logprobs"], into="logprobs")
        assert_conforms(f"{name}: log-probabilities", logprobs, expected.token_scores[0])


@each(family=EVERY, driver=["generate_batch", "manager"], weight=0.6)
@given(case=batching.traffic())
def test_a_request_equals_the_prompt_alone(subject, case):
    """Each request gets the tokens and log-probabilities of its prompt decoded alone, whatever its
    company, order of arrival, page size and token budget, with shared prefixes, windows, eviction
    and cancellation. The model is as it was afterwards.

    Promised by transformers' guide to continuous batching.
    """
    subject.require_stock(case.model)
    model = subject.build(case.model)
    model.require("continuous batching")
    before = call(subject.batching.state_of, model.module, into="before")
    answers = served(subject, model.module, case)
    for number, request in enumerate(case.requests):
        if request.cancelled_at is None:
            copies = case.rules.num_return_sequences
            assert_equal(f"request {number}: answers", call(len, answers[number]), copies)
            for copy in range(copies):
                assert_answers(
                    f"request {number}.{copy}", model, case, request, answers[number][copy]
                )
    assert_equal("the model's state", call(subject.batching.state_of, model.module), before)
    logits = model.run(case.prompt).logits
    assert_conforms("logits afterwards", logits, model.truth.run(case.prompt).logits)
