"""Turn the choices of a freely drawn call into the arguments that the subject is given."""

from copy import deepcopy
from typing import Any

import torch

from tconform.cases.calls import Call
from tconform.cases.prompts import Prompt
from tconform.cases.settings import Decoding
from tconform.reference.decoder import IGNORED_LABEL
from tconform.testing.traced import Traced, call, unwrap
from tconform.worker.model import LiveModel
from tconform.worker.portable import generation, models, outputs, processors


def materialised(values: dict[str, Any]) -> dict[str, Any]:
    """Replace what stands for a value that JSON cannot hold."""

    def real(value: Any) -> Any:
        match value:
            case {"tensor": numbers}:
                return torch.tensor(numbers)
            case {"dtype": name}:
                return getattr(torch, name)
            case {"tuple": items}:
                return tuple(items)
            case {"by tuple": pairs}:
                return {tuple(key): item for key, item in pairs}
            case {"dict": entries}:
                return materialised(entries)
            case {"float": name}:
                return float(name)
        return deepcopy(value)  # the subject may change what it is given

    return {name: real(value) for name, value in values.items()}


def forward(model: LiveModel, case: Call) -> Traced:
    options, prompt, module = case.options, case.prompt, model.module
    cached = min(options.get("cached", 0), prompt.length - 1) if "cache" in options else 0
    inputs = model.inputs(prompt, cached) | _positions(options.get("positions"), prompt, cached)
    width = prompt.length + 3 * (options.get("cache") == "static")
    module.eval(into="model")
    if kind := options.get("cache"):
        cache = _filled_cache(model, kind, prompt.columns(0, cached), width)
        is_old = options.get("keyword") == "past_key_values"
        inputs["past_key_values" if is_old else models.cache_keyword(unwrap(module))] = cache
    match options.get("mask"):
        case "left out":
            inputs.pop("attention_mask", None)
        case str(form):
            inputs["attention_mask"] = _four_d_mask(model, form, prompt, cached, width)
    if share := options.get("labels"):
        is_ignored = {"all": ~prompt.real, "some": prompt.ids % 2 == 0, "none": prompt.ids >= 0}
        inputs["labels"] = prompt.ids.masked_fill(is_ignored[share], IGNORED_LABEL)[:, cached:]
    if "checkpointing" in options:
        module.gradient_checkpointing_enable(*filter(None, [options["checkpointing"]]))
    module.train("training" in options, into="model")
    inputs |= materialised(case.arguments)
    leading = ["input_ids", "attention_mask"] * (options.get("keyword") == "by position")
    given = (module, prompt.real[:, cached:], *(inputs.pop(name, None) for name in leading))
    return call(outputs.whatever_it_gives, *given, **inputs, into="results")


def _filled_cache(model: LiveModel, kind: Any, held: Prompt, capacity: int) -> Traced | None:
    cache = model.new_cache(kind, held.batch, capacity)
    if not held.length:
        return cache
    return model.feed(held, 0, cache, kind, return_dict=True).past_key_values


def _positions(kind: str | None, prompt: Prompt, start: int) -> dict[str, Any]:
    slots = torch.arange(prompt.length).expand(prompt.batch, -1)
    forms = {
        "one row": slots[:1] + 1,
        "packed": slots % 3,
        "packed from 2": slots % 3 + 2,
        "gaps": slots + slots // 3,
        "counted": prompt.with_positions().position_ids,
    }
    return {"position_ids": form[:, start:]} if (form := forms.get(kind or "")) is not None else {}


def _four_d_mask(model: LiveModel, form: str, prompt: Prompt, start: int, width: int) -> Any:
    model.require("4D masks")
    slots = torch.arange(prompt.length)
    causal = (slots[:, None] >= slots) & ((slots[:, None] + slots) % 4 != 1)
    visible = ((causal & prompt.real[:, None]) | (slots[:, None] == slots))[:, start:]
    visible = visible[:1] if form == "4D for all rows" else visible
    mask: Any = call(models.four_d_mask, model.module, visible, width, into="mask")
    if form == "by layer type":
        return {"full_attention": mask, "sliding_attention": mask}
    return mask == 0 if form == "4D of booleans" else mask


def decode(model: LiveModel, case: Decoding) -> dict[str, Traced]:
    module, prompt, then = model.module, case.prompt, case.options.get("afterwards")
    call(processors.with_settings, module, **_settings(case.own), into="model")
    shared = materialised(case.arguments) | _helpers(model, case)
    inputs = _inputs(model, case, prompt)
    results = call(processors.generated, module, **inputs | shared, into="results")
    named = {name: results[name] for name in unwrap(results) if name != "cache"}
    if then == "continued":
        tokens: Any = results["tokens"]
        ids = torch.cat([tokens, tokens[:, -1:]], 1)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        inputs[models.cache_keyword(unwrap(module))] = results["cache"]
    elif then:
        inputs = _inputs(
            model, case, prompt.extended([(2, 3)[: 2 * (then == "longer")]] * prompt.batch)
        )
    if then:
        results = call(processors.generated, module, **inputs | shared, into="results")
        named |= {f"second {name}": results[name] for name in ("tokens", "scores")}
    return named


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    """A config holds lists where a call may have tensors."""
    return {k: v.tolist() if torch.is_tensor(v) else v for k, v in materialised(values).items()}


def _inputs(model: LiveModel, case: Decoding, prompt: Prompt) -> dict[str, Any]:
    options, given = case.options, case.options.get("given", "")
    cached = options.get("cached", 0)
    inputs = model.inputs(prompt, cached * options.get("only new tokens", False))
    if "embeddings" in given:
        embed = model.module.get_input_embeddings(into="embed")
        inputs["inputs_embeds"] = embed(inputs["input_ids"], into="embeds")
    match given:
        case "inputs":
            inputs["inputs"] = inputs.pop("input_ids")
        case "embeddings":
            del inputs["input_ids"]
        case "nothing":
            inputs = {"bos_token_id": 1}
        case "ids and no mask":
            inputs.pop("attention_mask", None)
    if kind := options.get("cache"):
        sources = case.own | (case.passed or {}) | case.arguments
        copies = max(sources.get("num_beams", 1), sources.get("num_return_sequences", 1))
        cache = _filled_cache(model, kind, prompt.repeated(copies).columns(0, cached), 48)
        inputs[models.cache_keyword(unwrap(model.module))] = cache
    return inputs


def _helpers(model: LiveModel, case: Decoding) -> dict[str, Any]:
    """Make the objects that the caller hands over, and would hand over again in a second call."""
    options, helpers = case.options, dict[str, Any]()
    if case.passed:
        settings = _settings(case.passed)
        helpers["generation_config"] = call(
            generation.generation_config, **settings, into="settings"
        )
    if case.drafts is not None:
        assistant = call(processors.assistant_for, model.module, into="assistant")
        settings = _settings(case.drafts)
        helpers["assistant_model"] = call(
            processors.with_settings, assistant, **settings, into="assistant"
        )
    if kind := options.get("processor"):
        made = call(processors.own_processors, kind, into="own")
        helpers |= {keyword: made[keyword] for keyword in unwrap(made)}
    if kind := options.get("criterion"):
        length = case.prompt.length + 2
        helpers["stopping_criteria"] = call(processors.own_criteria, kind, length, into="criteria")
    if options.get("streamer") and case.prompt.batch == 1:
        helpers["streamer"] = call(processors.listening_streamer, into="streamer")
    if form := options.get("negative prompt"):
        helpers["negative_prompt_ids"] = torch.tensor([[0, 4, 2]] * case.prompt.batch)
        if form == "padded":
            helpers["negative_prompt_attention_mask"] = (helpers["negative_prompt_ids"] > 0).long()
    return helpers
