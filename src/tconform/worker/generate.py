"""Say a case's decoding to `generate`, by whichever route the case asks for."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from tconform.cases.generation import CONFLICTS, Generation
from tconform.cases.prompts import Prompt
from tconform.models.spec import ModelSpec
from tconform.testing.endings import where_offered
from tconform.testing.traced import Traced, call
from tconform.worker.model import LiveModel
from tconform.worker.portable import generation

CACHE_NAMES = {"static": "static", "sliding": "sliding_window"}


@dataclass(frozen=True)
class Generated:
    output: Traced
    sequences: Traced
    passes: Traced  # the number of tokens in each pass through the draft, or else the model


class Generator:
    """A model that is set up to decode as the case says, any number of times."""

    def __init__(self, model: LiveModel, case: Generation, draft: LiveModel | None = None):
        self.model, self.case, self.draft = model, case, draft
        model.require("generate", *["generating with a cache"] * (case.cache != "none"))
        settings = _settings(model, case)
        self.options: dict[str, Any] = {}
        if case.beneath:
            settings = self._with_some_beneath(settings)
        match case.route:
            case "keywords":
                self.options |= settings
            case "config":
                config = call(generation.generation_config, **settings, into="settings")
                self.options = {"generation_config": config}
            case "model":
                call(generation.configure, model.module, **settings)
        if draft:
            call(
                generation.configure,
                draft.module,
                num_assistant_tokens=case.draft_tokens,
                num_assistant_tokens_schedule=case.draft_schedule,
                assistant_confidence_threshold=case.draft_confidence,
            )
            self.options["assistant_model"] = draft.module

    def _with_some_beneath(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Give settings to the source that the caller beats, and return the caller's own."""
        case, module = self.case, self.model.module
        settings = {name: CONFLICTS[name][0] for name in case.overruled} | settings
        left = (settings.keys() & case.inherited) - {*case.overruled}
        lower = {name: settings.pop(name) for name in sorted(left)}
        lower |= {name: CONFLICTS[name][1] for name in case.overruled}
        match case.beneath:
            case "model":
                call(generation.configure, module, **lower)
            case "saved":
                call(generation.configure_from_a_file, module, **lower)
            case "config":
                config = call(generation.generation_config, **lower, into="settings")
                self.options["generation_config"] = config
        return settings

    def run(self) -> Generated:
        """Make the case's call, after the earlier one if it has one."""
        case = self.case
        if case.earlier:
            self(replace(case.earlier, embeds=case.prompt.embeds))
        cache = self._own_cache()
        passes = (self.draft or self.model).watch()
        output = self(case.prompt, cache)
        return Generated(output, output if case.returns == "tokens" else output.sequences, passes)

    def _own_cache(self) -> Traced | None:
        """Make the cache that the case passes in, with the warm tokens in it."""
        case, kind = self.case, self.case.cache
        if kind == "none" or not case.own_cache:
            return self.model.own_cache() if kind == "default" else None
        self.model.require("a cache from generate")
        prompt = case.prompt.repeated(case.copies)
        capacity = case.reach + case.draft_tokens + case.lookup_tokens
        cache = self.model.new_cache(kind, prompt.batch, capacity)
        if not case.warm:
            return cache
        if case.model.rotary:  # OPT numbers its tokens from the mask
            prompt = prompt.with_positions()
        return self.model.feed(prompt.columns(0, case.warm), 0, cache, kind).past_key_values

    def __call__(self, prompt: Prompt, cache: Traced | None = None) -> Traced:
        inputs = self.model.inputs(prompt)
        if self.case.ids_beside_embeds:
            inputs["input_ids"] = prompt.ids
        rules = self.case.rules
        if rules.forbidden:
            allowed = call(
                generation.forbidding, rules.forbidden, self.case.model.vocab, into="allowed"
            )
            inputs["prefix_allowed_tokens_fn"] = allowed
        if rules.stop_after:
            length = prompt.length * self.case.gives_ids + rules.stop_after
            inputs["stopping_criteria"] = call(generation.stopping_at, length, into="criteria")
        if rules.do_sample:
            inputs["seed"] = self.case.seed
        if cache is not None:
            inputs["cache"] = cache
        output = call(
            generation.generate, self.model.module, **inputs | self.options, into="output"
        )
        if self.case.cache in {"default", "dynamic"}:
            self.model.confirm_used(cache)
        return output


def _needs_of_mode(case: Generation) -> list[str]:
    needs = {
        "causality": True,
        "beam search": case.rules.num_beams > 1,
        "guessing ahead": bool(case.draft or case.lookup_tokens),
        "chunked prefill": bool(case.chunk_size),
        "default cache": bool(case.draft or case.lookup_tokens or case.chunk_size),
    }
    return [feature for feature, is_needed in needs.items() if is_needed]


def _settings(model: LiveModel, case: Generation) -> dict[str, Any]:
    rules = case.rules
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(rules))
    for not_a_setting in ["forbidden", "stop_after", *["pad_token_id"] * case.implied_pad]:
        settings.pop(not_a_setting, None)
    if len(rules.eos_token_id) == 1:
        settings["eos_token_id"] = rules.eos_token_id[0]
    if rules.sequence_bias:
        as_list, settings["sequence_bias"] = settings["sequence_bias"], dict(rules.sequence_bias)
        if case.route != "keywords":
            with where_offered(feature := "sequence_bias as a list"):  # as JSON must spell it
                model.require(feature)
                settings["sequence_bias"] = as_list
    if rules.exponential_decay_length_penalty:
        settings["exponential_decay_length_penalty"] = rules.exponential_decay_length_penalty
    if case.total_lengths:
        settings["max_length"] = case.prompt.length + settings.pop("max_new_tokens")
        if rules.min_new_tokens:
            settings["min_length"] = case.prompt.length + settings.pop("min_new_tokens")
    if case.prompt.embeds:
        settings["bos_token_id"] = 1  # never used, but old releases ask for one
    if case.lookup_tokens:
        settings["prompt_lookup_num_tokens"] = case.lookup_tokens
    if case.chunk_size:
        settings["prefill_chunk_size"] = case.chunk_size
    if case.cache == "none":
        settings["use_cache"] = False
    if case.cache in CACHE_NAMES and not case.own_cache:
        model.require(f"{case.cache} cache by name")
        settings["cache_implementation"] = CACHE_NAMES[case.cache]
        if case.cache == "sliding" and len(case.model.spans) > 1:
            model.require("sliding cache for mixed layers")
            settings["cache_implementation"] = "hybrid"
    model.require(*(f"setting {name}" for name in settings if name != "cache_implementation"))
    if rules.penalty_alpha:
        model.require("contrastive search")
    if isinstance(case.model, ModelSpec):
        model.require(*_needs_of_mode(case))
        # Some configs have their own defaults for these, which the truth does not follow.
        settings |= {"use_cache": case.cache != "none", "forced_eos_token_id": None}
    if case.cache in CACHE_NAMES and (case.draft or case.lookup_tokens):
        model.require("static crop")
    if case.returns == "tokens":
        return settings
    if case.returns == "states":
        settings["output_hidden_states"] = True
    if not model.lacks("setting output_logits"):
        settings["output_logits"] = True
    return settings | {"return_dict_in_generate": True, "output_scores": True}
