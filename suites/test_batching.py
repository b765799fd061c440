"""Continuous batching: a request's company makes no difference to it."""

import json

import msgspec
import torch
from hypothesis import given
from msgspec.structs import replace

from tconform.cases import batching
from tconform.cases.generation import Generation
from tconform.cases.prompts import Prompt
from tconform.reference.evidence import CONVINCING, evidence_of_bias
from tconform.testing import (
    EVERY,
    assert_at_most,
    assert_conforms,
    assert_equal,
    assert_same_results,
    call,
    each,
)
from tconform.testing.traced import unwrap


def plainly(data):
    return json.loads(msgspec.json.encode(data))


def served(subject, module, case):
    settings = call(subject.generation.generation_config, **plainly(case.rules), into="settings")
    config = call(subject.batching.batching_config, **case.settings, into="config")
    if case.route == "model":
        module.generation_config = settings
    if case.driver == "generate_batch":
        prompts = [list(request.tokens) for request in case.requests]
        return call(
            subject.batching.all_at_once,
            module,
            prompts,
            settings,
            config,
            case.route,
            into="answers",
        )
    usual = {"own": {}, "arrives_at": 0, "cancelled_after": None, "streaming": False}
    requests = [usual | plainly(request) for request in case.requests]
    return call(
        subject.batching.managed,
        module,
        requests,
        settings,
        config,
        case.fetching == "by id",
        into="answers",
    )


def assert_answers(name, model, case, request, answer):
    """The answer is what the prompt gives alone. A sampled one is judged along its own tokens."""
    assert_equal(f"{name}: prompt", answer["prompt"], list(request.tokens))
    rules = replace(case.rules, num_return_sequences=1, **request.own)
    alone = Generation(model=case.model, prompt=Prompt(tokens=(request.tokens,)), rules=rules)
    expected = model.truth.generate(alone, [unwrap(answer["tokens"])])
    if expected.complete:
        assert_equal(f"{name}: tokens", answer["tokens"], expected.tokens[0])
        logprobs = call(torch.tensor, answer["logprobs"], into="logprobs")
        assert_conforms(f"{name}: log-probabilities", logprobs, expected.token_scores[0])


@each(family=EVERY, driver=["generate_batch", "manager"], weight=0.6, needs="real device")
@given(case=batching.traffic())
def test_a_request_equals_the_prompt_alone(subject, case):
    """Each request gets the tokens and log-probabilities of its prompt decoded alone, whatever its
    company, order of arrival, page size and token budget, with shared prefixes, windows, eviction
    and cancellation. The model is as it was afterwards.

    Promised by transformers' guide to continuous batching.
    """
    model = subject.build(case.model)
    model.require("continuous batching")
    before = call(subject.batching.state_of, model.module, into="before")
    answers = served(subject, model.module, case)
    for number, request in enumerate(case.requests):
        if request.cancelled_after is None:
            copies = case.rules.num_return_sequences
            assert_equal(f"request {number}: answers", call(len, answers[number]), copies)
            for copy in range(copies):
                assert_answers(
                    f"request {number}.{copy}", model, case, request, answers[number][copy]
                )
        else:  # each pass gives it one token at most, and the next one sees the cancellation
            given = call(subject.batching.most_tokens, answers[number], into="tokens")
            assert_at_most(f"request {number}: tokens", given, request.cancelled_after + 1)
    assert_equal("the model's state", call(subject.batching.state_of, model.module), before)
    logits = model.run(case.prompt).logits
    assert_conforms("logits afterwards", logits, model.truth.run(case.prompt).logits)


@each(family=EVERY, weight=0.1, needs="real device")
@given(case=batching.seeded_traffic())
def test_a_seed_decides_what_is_sampled(subject, case):
    """With a `seed`, one request samples the same tokens whatever torch's own seed is (the
    docstring of `ContinuousBatchingConfig`)."""
    model, runs = subject.build(case.model), []
    model.require("a seed for continuous batching")
    for torch_seed in (1, 2):
        call(torch.manual_seed, torch_seed)
        runs.append(served(subject, model.module, case)[0][0]["tokens"])
    assert_equal("tokens", *runs)


@each(family=EVERY, weight=0.1, needs="real device")
@given(case=batching.sampled_traffic())
def test_sampling_keeps_the_distribution(subject, case):
    """Each request, each of its copies and each step draws its token anew from the scores.

    The test is statistical. An honest sampler fails it at most once in a million cases.
    """
    model = subject.build(case.model)
    model.require("a seed for continuous batching")
    chains = call(subject.batching.chains_of, served(subject, model.module, case), into="chains")
    table = model.truth.next_token_table(case.model.vocab)
    assert_at_most("evidence of bias", call(evidence_of_bias, chains, table, table), CONVINCING)


@each(family=EVERY, driver=["generate_batch"], weight=0.1, needs="real device")
@given(case=batching.processed_traffic())
def test_any_processors_give_the_same(subject, case):
    """Both builds apply or drop the same logits processors."""
    model = subject.build(case.model)
    model.require("continuous batching")

    def run():
        return call(
            subject.batching.summary_of, served(subject, model.module, case), into="results"
        )

    assert_same_results("the answers", run, model.module)
