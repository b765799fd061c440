"""Serve requests by continuous batching."""

import dataclasses
import itertools
from typing import Any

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


def all_at_once(model: Any, prompts: Any, settings: Any, config: Any) -> list[list[Any]]:
    """For each prompt, the answers that `generate_batch` gives in its place."""
    outputs = model.generate_batch(prompts, settings, config, progress_bar=False)
    answers, each = list(map(answer_of, outputs.values())), settings.num_return_sequences or 1
    return [answers[start : start + each] for start in range(0, len(prompts) * each, each)]


def managed(model: Any, requests: Any, settings: Any, config: Any) -> list[list[Any]]:
    """The same from a manager. Requests come and go at given passes, so timing has no part."""
    manager = model.init_continuous_batching(settings, config)
    waiting, passes = dict(enumerate(requests)), itertools.count(1)
    answers: list[list[Any]] = [[] for _ in requests]
    streams: dict[str, list[int]] = {}

    def act(now: int) -> None:
        for number, request in enumerate(requests):
            if request["arrives_at"] <= now and waiting.pop(number, None):
                options = {"streaming": request["streaming"], **request["own"]}
                manager.add_request(request["tokens"], f"{number}_", **options)
            if request["cancelled_at"] == now:
                manager.cancel_request(f"{number}_")

    def is_owed(number: int) -> bool:
        is_short = len(answers[number]) < (settings.num_return_sequences or 1)
        return is_short and number not in waiting and not requests[number]["cancelled_at"]

    def take(output: Any) -> None:
        earlier, answer = streams.get(output.request_id, []), answer_of(output)
        streams[output.request_id] = answer["tokens"]
        if answer["tokens"][: len(earlier)] != earlier:
            raise AssertionError(f"a stream went from {earlier} to {answer['tokens']}")
        if output.is_finished():
            answers[int(output.request_id.split("_")[0])].append(answer)

    act(0)
    with model.register_forward_pre_hook(lambda *_: act(next(passes))):
        manager.start()
        try:
            while manager.is_running() and (waiting or any(map(is_owed, range(len(requests))))):
                if not any(map(is_owed, range(len(requests)))):
                    act(999)
                if output := manager.get_result(timeout=0.05):
                    take(output)
        finally:
            manager.stop(block=True)
    while output := manager.get_result(timeout=0):
        take(output)
    return answers


def state_of(model: Any) -> list[Any]:
    return [model.config._attn_implementation, model.training, model.generation_config.to_dict()]
