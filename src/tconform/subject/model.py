"""A model built in the subject, as the suites drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from tconform.cases.caches import CacheKind, Operation
from tconform.cases.prompts import Prompt
from tconform.checking.record import RECORD
from tconform.checking.traced import Traced, Unsupported, call
from tconform.model.description import Model
from tconform.outcomes import LACKS, Outcome
from tconform.subject.features import Probe
from tconform.subject.portable import caches, models


@dataclass(frozen=True)
class LiveModel:
    description: Model
    make: Callable[[], Traced]
    probe: Probe

    @cached_property
    def module(self) -> Traced:
        """Return the model, which a case that proves unsupported never needs to have built."""
        return self.make()

    def lacks(self, feature: str) -> str | None:
        """Say why the model cannot do this, if it cannot. `weight X` asks for a stock name."""
        offered = feature.startswith("weight ") or self.probe.offers(feature)
        return None if offered else LACKS + feature

    def require(self, *features: str) -> None:
        for feature in features:
            if reason := self.lacks(feature):
                raise Unsupported(reason)

    def uses(self, convention: str) -> bool:
        """Tell whether it follows this convention, noting that so that giving it up is a change."""
        name, reason = f"{convention} took effect", self.lacks(convention)
        RECORD.get().add(
            Outcome(name, "unsupported", detail=reason) if reason else Outcome(name, "pass")
        )
        return not reason

    def own_cache(self) -> Traced | None:
        """Return the cache to use where a stock model makes its own."""
        return None

    def confirm_used(self, cache: Traced | None) -> None:
        """Note whether such a cache has been filled."""

    def inputs(self, prompt: Prompt, start: int = 0) -> dict[str, Any]:
        """Return the arguments for the prompt's tokens from `start` on."""
        inputs: dict[str, Any] = {"input_ids": prompt.ids[:, start:]}
        if prompt.embeds:
            embed = self.module.get_input_embeddings(into="embed")
            inputs = {"inputs_embeds": embed(inputs["input_ids"], into="embeds")}
        if prompt.mask:
            inputs["attention_mask"] = prompt.real.long()
        if (positions := prompt.position_ids) is not None:
            self.require("position_ids")
            inputs["position_ids"] = positions[:, start:]
        return inputs

    def run(self, prompt: Prompt, **options: Any) -> Traced:
        return self.module(**self.inputs(prompt) | options, into="output")

    def feed(
        self, prompt: Prompt, start: int, cache: Traced | None, kind: CacheKind, **options: Any
    ) -> Traced:
        """Run the prompt from `start` on, over a cache that holds what comes before."""
        slots = {"start": start} if kind in {"static", "sliding"} else {}
        inputs = self.inputs(prompt, start) | {"use_cache": True} | slots | options
        return call(models.feed, self.module, cache, **inputs, into="output")

    def new_cache(
        self, kind: CacheKind, batch: int, capacity: int, sinks: int = 1
    ) -> Traced | None:
        self.require(f"{kind} cache")
        match kind:
            case "default" | "legacy":
                return None
            case "dynamic":
                return call(caches.dynamic_cache, into="cache")
            case "trimmed":
                return call(caches.dynamic_cache, self.module.config, into="cache")
            case "sink":
                return call(caches.sink_cache, capacity, sinks, into="cache")
            case "static":
                return call(caches.static_cache, self.module, batch, capacity, into="cache")
            case "sliding":
                if len(self.description.spans) > 1:
                    self.require("sliding cache for mixed layers")
                arguments = (self.module, batch, capacity)
                return call(caches.static_cache, *arguments, sliding=True, into="cache")

    def operate(self, cache: Traced, kind: CacheKind, operation: Operation, batch: int) -> Traced:
        """Do anything but feeding to a cache, and return the cache to go on with."""
        fixed_size, rows = kind in {"static", "sliding"}, torch.tensor(operation.rows)
        match operation.name:
            case "crop":
                self.require("static crop" if fixed_size else "crop")
                cache.crop(-operation.count)
            case "crop_to":
                self.require("crop to a length")
                cache.crop(operation.count)
            case "reset":
                self.require(f"{kind} cache" if fixed_size else "dynamic reset")
                cache.reset()
            case "reorder":
                cache.reorder_cache(rows)
            case "select":
                self.require("select")
                cache.batch_select_indices(rows)
            case "repeat":
                self.require("repeat")
                cache.batch_repeat_interleave(operation.count)
            case "copy":
                return call(caches.copied, cache, into="cache")
            case "split":
                self.require("split")
                arguments = (self.module, cache, batch, operation.count)
                return call(caches.split_and_merged, *arguments, into="cache")
            case "legacy":
                self.require("legacy")
                return call(caches.through_tuples, cache, into="cache")
            case "rebuild":
                self.require("rebuild")
                config = {}
                if operation.with_config:
                    self.require("trimmed cache")
                    config = {"config": self.module.config}
                return call(caches.rebuilt, cache, **config, into="cache")
        return cache
