"""Make what a caller can hand to `generate`, and call its processors on their own."""

import contextlib
import copy
import inspect
import itertools
import pprint
import types
from typing import Any

import torch
import transformers

from tconform.worker.portable.outputs import joined, shapes_of


def processed(name: str, ids: Any, kind: str, vocab: int, **arguments: Any) -> dict[str, Any]:
    """Call one processor or criterion on each prefix of the ids, with scores of this kind."""
    kind_of_processor = getattr(transformers, name)
    if ids.device.type != "cpu" and "device" in inspect.signature(kind_of_processor).parameters:
        arguments["device"] = ids.device
    processor = kind_of_processor(**arguments)
    scores = 2 * torch.randn(ids.shape[1], len(ids), vocab, generator=torch.manual_seed(vocab))
    if kind == "some banned":
        scores[..., 2::3] = -torch.inf
    elif kind == "one left":
        scores[:, 0, :-1] = -torch.inf
    elif kind == "tied":
        scores = torch.full_like(scores, -torch.inf).index_fill(2, torch.arange(4), 0)
    elif kind == "not finite" and "InfNan" in name:
        scores[:, 0, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    scores = scores.to(ids.device, torch.float64 if kind == "wide" else torch.float32)
    given = scores.clone()
    steps = [torch.as_tensor(processor(ids[:, : n + 1], step)) for n, step in enumerate(given)]
    return {
        # Nothing says which of several tied tokens stay.
        "results": joined([step.sort().values for step in steps] if kind == "tied" else steps),
        "their shape and type": [list(steps[-1].shape), steps[-1].dtype],
        "the given scores are as they were": torch.allclose(given, scores, 0, 0, equal_nan=True),
    }


def own_processors(kind: str) -> dict[str, Any]:
    """The keyword for a filter, a processor that sees the tokens, or one that `generate` has."""
    if kind == "prefix":
        return {"prefix_allowed_tokens_fn": lambda row, ids: [row, 5, 6, 7 + len(ids) % 3]}

    def by_history(ids: Any, scores: Any) -> Any:
        tokens = torch.arange(scores.shape[1], device=scores.device)
        return scores + (tokens * (1 + ids.shape[1] + ids.sum(1, keepdim=True))).sin()

    if kind == "in a plain list":
        return {"logits_processor": [by_history]}
    processor = by_history if kind == "own" else transformers.TemperatureLogitsWarper(0.7)
    return {"logits_processor": transformers.LogitsProcessorList([processor])}


def own_criteria(kind: str, length: int) -> Any:
    def by_row(ids: Any, *_: Any, **__: Any) -> Any:
        return torch.arange(len(ids), device=ids.device) + length <= ids.shape[1]

    criterion = by_row if kind == "by row" else transformers.MaxLengthCriteria(length)
    return transformers.StoppingCriteriaList([criterion])


def listening_streamer() -> Any:
    heard: list[Any] = []
    return types.SimpleNamespace(
        put=lambda tokens: heard.extend(tokens.flatten().tolist()),
        end=lambda: heard.append("end"),
        heard=heard,
    )


def with_settings(model: Any, **settings: Any) -> Any:
    """Give the model the settings that it started with, and then these."""
    model.generation_config = transformers.GenerationConfig.from_model_config(model.config)
    for name, value in settings.items():
        setattr(model.generation_config, name, value)
    return model


def assistant_for(model: Any) -> Any:
    """A model that often agrees with this one."""
    assistant = copy.deepcopy(model)
    list(assistant.parameters())[3].data.mul_(0.5)
    return assistant


def settings_in(model: Any, arguments: dict[str, Any]) -> dict[str, str]:
    """The settings, lists and tensors that the caller holds."""
    holders = {"model": model, "assistant": arguments.get("assistant_model")}
    configs = {name: holder.generation_config for name, holder in holders.items() if holder}
    configs |= {"passed": arguments.get("generation_config"), "config": model.config}
    settings = {
        f"{owner} {name}": pprint.pformat(value)
        for owner, config in configs.items()
        for name, value in (vars(config) if config else {}).items()
        if name[0] != "_"
    }
    lists = {name: len(value) for name, value in arguments.items() if isinstance(value, list)}
    tensors = {name: value.tolist() for name, value in arguments.items() if torch.is_tensor(value)}
    return settings | {name: str(value) for name, value in (lists | tensors).items()}


@contextlib.contextmanager
def at_most_passes(model: Any, most: int) -> Any:
    """Turn an endless loop into an exception."""
    counter = itertools.count()

    def count(*_: Any) -> None:
        if next(counter) > most:
            raise RuntimeError("it does not stop")

    with model.register_forward_pre_hook(count):
        yield


def generated(model: Any, **arguments: Any) -> dict[str, Any]:
    """All that `generate` gives, beginning with what no random number has a part in."""
    torch.manual_seed(0)
    before = settings_in(model, arguments)
    with at_most_passes(model, 200):
        output = model.generate(**arguments)
    changed = {name for name, _ in before.items() ^ settings_in(model, arguments).items()}
    fields = {"sequences": output} if torch.is_tensor(output) else dict(output)
    cache = fields.pop("cache", None) or fields.pop("past_key_values", None)
    steps = {n: fields.get(n) for n in ("scores", "logits", "hidden_states", "attentions")}
    results = {
        "what it changed": sorted(name for name in changed if "assistant_" not in name),
        "kind of result": "tensor" if torch.is_tensor(output) else "dict",
        **{f"first {name}": joined(step and step[0]) for name, step in steps.items()},
        "tokens": fields["sequences"],
        "shapes": {name: shapes_of(step) for name, step in steps.items()},
        **{name: joined(step) for name, step in steps.items()},
        "beam scores": fields.get("sequences_scores"),
        "beams": fields.get("beam_indices"),
        "what the assistant adapted": sorted(name for name in changed if "assistant_" in name),
        "transitions": None,
        "streamed": list(getattr(arguments.get("streamer"), "heard", [])),
        "cache": cache,
    }
    if steps["scores"]:
        given = (fields["sequences"], steps["scores"], results["beams"])
        results["transitions"] = model.compute_transition_scores(*given, normalize_logits=True)
    return results
