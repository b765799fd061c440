"""Serve requests by continuous batching."""

import dataclasses
import itertools
import random
from typing import Any

import torch
import transformers


def batching_config(**settings: Any) -> Any:
    """The settings that this release has. Some releases call a page a block."""
    known = {field.name for field in dataclasses.fields(transformers.ContinuousBatchingConfig)}
    if "page_size" not in known:
        settings["block_size"] = settings["page_size"]
    settings["return_logprobs"] = True
    return transformers.ContinuousBatchingConfig(
        **{k: v for k, v in settings.items() if k in known}
    )


def answer_of(output: Any) -> dict[str, Any]:
    return {
        "prompt": list(output.prompt_ids),
        "tokens": list(output.generated_tokens),
        "logprobs": list(output.logprobs),
        "error": output.error,
    }


def raise_any_failure(answers: Any, is_cut_short: bool) -> None:
    """Timing decides which requests hear of a failure, so any failure ends the case in one way."""
    errors = [answer["error"] for answer in answers if answer["error"]]
    if errors or is_cut_short:
        raise RuntimeError(f"not every request was answered: {errors[:1]}")


def all_at_once(
    model: Any, prompts: Any, settings: Any, config: Any, route: str
) -> list[list[Any]]:
    """For each prompt, the answers that `generate_batch` gives in its place."""
    each, options = settings.num_return_sequences or 1, {"progress_bar": False}
    if route == "keyword":
        options["max_new_tokens"], settings.max_new_tokens = settings.max_new_tokens, 2
    elif route == "model config":
        model.config.eos_token_id, settings.eos_token_id = settings.eos_token_id, None
    elif route == "second call":
        model.generate_batch(prompts[::-1], settings, config, persistent_manager=True, **options)
    outputs = model.generate_batch(
        prompts, None if route == "model" else settings, config, **options
    )
    answers = list(map(answer_of, outputs.values()))
    raise_any_failure(answers, len(answers) < len(prompts) * each)
    return [answers[start : start + each] for start in range(0, len(prompts) * each, each)]


def managed(model: Any, requests: Any, settings: Any, config: Any, by_id: bool) -> list[list[Any]]:
    """The same from a manager. Requests come and go at given passes, so timing has no part."""
    manager = model.init_continuous_batching(
        None if settings is model.generation_config else settings, config
    )
    waiting, ages = dict(enumerate(requests)), dict[int, int]()
    answers: list[list[Any]] = [[] for _ in requests]
    streams: dict[str, list[Any]] = {}
    # Asking by id turns the queue of results. Asking in a fixed order could stay one step behind.
    turns, clock = random.Random(0), [0]

    def add(number: int) -> None:
        if request := waiting.pop(number, None):
            options, ages[number] = {"streaming": request["streaming"], **request["own"]}, 0
            manager.add_request(request["tokens"], f"{number}_", **options)

    def before_a_pass(*_: Any) -> None:
        clock[0] += 1
        for number in list(ages):
            ages[number] += 1
            if ages[number] == requests[number]["cancelled_after"]:
                manager.cancel_request(f"{number}_")
        for number in [
            n for n, request in enumerate(requests) if request["arrives_at"] <= clock[0]
        ]:
            add(number)

    def is_owed(number: int) -> bool:
        is_short = len(answers[number]) < (settings.num_return_sequences or 1)
        return is_short and number not in waiting and not requests[number]["cancelled_after"]

    def take(output: Any) -> None:
        streams.setdefault(output.request_id, []).append(output)
        if output.is_finished():
            answers[int(output.request_id.split("_")[0])].append(answer_of(output))

    for number in [n for n, request in enumerate(requests) if not request["arrives_at"]]:
        add(number)
    with model.register_forward_pre_hook(before_a_pass):
        manager.start()
        try:
            while manager.is_running() and (waiting or any(map(is_owed, range(len(requests))))):
                if not any(map(is_owed, range(len(requests)))):
                    clock[0] = (
                        999  # one request wakes the manager, and its first pass adds the rest
                    )
                    add(min(waiting.copy(), default=-1))
                asked = f"{turns.randrange(len(requests))}_" if by_id else None
                if output := manager.get_result(asked, timeout=0.05):
                    if by_id and output.request_id != asked:
                        raise AssertionError(f"asked for {asked}, and got {output.request_id}")
                    take(output)
            has_died = not manager.is_running()
        finally:
            manager.stop(block=True)
    while output := manager.get_result(timeout=0):
        take(output)
    raise_any_failure([answer for copies in answers for answer in copies], has_died)
    for outputs in streams.values():  # fetching by id can reorder a stream
        parts = sorted((output.generated_tokens for output in outputs), key=len)
        if any(
            one == other or one != other[: len(one)] for one, other in itertools.pairwise(parts)
        ):
            raise AssertionError(f"a stream must grow token by token, and was {parts}")
    return answers


def state_of(model: Any) -> list[Any]:
    return [model.config._attn_implementation, model.training]


def summary_of(answers: Any) -> dict[str, Any]:
    firsts = [copies[0] for copies in answers]
    logprobs = [value for answer in firsts for value in answer["logprobs"]]
    return {"tokens": [answer["tokens"] for answer in firsts], "logprobs": torch.tensor(logprobs)}


def chains_of(answers: Any) -> Any:
    return torch.tensor([one["prompt"] + one["tokens"] for copies in answers for one in copies])


def most_tokens(answers: Any) -> int:
    return max((len(answer["tokens"]) for answer in answers), default=0)
