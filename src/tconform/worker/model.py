"""A model built in the subject, as the suites drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tconform.cases.caches import CacheKind
from tconform.cases.prompts import Prompt
from tconform.models.description import Event, Spelling
from tconform.results.outcomes import Outcome
from tconform.testing.endings import Lacked, Unsupported
from tconform.testing.record import RECORD
from tconform.testing.traced import Traced, call
from tconform.testing.truth import Reference, Truth
from tconform.worker.portable import caches, life, models
from tconform.worker.probe import Probe

NEEDS: dict[Event, tuple[str, ...]] = {
    "after_a_pass": ("padding",),
    "after_generating": ("generate", "causality"),
    "after_a_static_cache": ("generate", "causality", "static cache by name"),
    "after_an_exception": ("generate", "causality", "beam search"),
    "with_checkpointing": ("checkpointing",),
    "after_checkpointing": ("checkpointing",),
    "with_attention_switched_back": ("switching attention",),
    "with_looped_experts": ("switching experts",),
    "with_batched_experts": ("switching experts",),
    "resized_back": ("resizing",),
    "grown": ("resizing",),
}
RESPELLED: dict[Spelling | None, tuple[str, ...]] = {
    "bool_mask": ("attention_mask",),
    "float_mask": ("attention_mask",),
    "int32": ("input_ids", "attention_mask"),
    "strided": ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "labels"),
}


@dataclass(frozen=True)
class LiveModel:
    drawn: Any  # the Description or ModelSpec that it was made from
    make: Callable[[], Traced]
    probe: Probe
    truth: Truth

    @cached_property
    def module(self) -> Traced:
        """Return the model, which a case that proves unsupported never needs to have built."""
        module = self.make()
        for event in self.drawn.past:
            module = self.after(event, module)
        return module

    def after(self, event: Event, module: Traced) -> Traced:
        """Let this happen to the module, if it can."""
        if any(map(self.lacks, NEEDS.get(event, ()))):
            return module
        return call(getattr(life, event), module, into="model")

    def lacks(self, feature: str) -> Unsupported | None:
        """Say why the model cannot do this, if it cannot. `weight X` asks for a stock name."""
        if feature == "a readable cache" and not isinstance(self.truth, Reference):
            return Unsupported("only the reference knows what a cache should hold")
        offered = feature.startswith("weight ") or self.probe.offers(feature)
        return None if offered else Lacked(feature)

    def require(self, *features: str) -> None:
        for feature in features:
            if lack := self.lacks(feature):
                raise lack

    def uses(self, convention: str) -> bool:
        """Tell whether it follows this convention, noting that so that giving it up is a change."""
        name, lack = f"{convention} took effect", self.lacks(convention)
        RECORD.get().add(lack.outcome(name) if lack else Outcome(name, "pass", reason="set-up"))
        return not lack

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
        if self.drawn.call_spelling == "stated_defaults":
            inputs = {"attention_mask": None} | inputs
        return self.spelled(inputs)

    def spelled(self, inputs: dict[str, Any]) -> dict[str, Any]:
        spelling = self.drawn.call_spelling
        names = (name for name in RESPELLED.get(spelling, ()) if name in inputs)
        return inputs | {n: call(life.respelled, inputs[n], spelling, into=n) for n in names}

    def run(self, prompt: Prompt, **options: Any) -> Traced:
        return self.module(**self.inputs(prompt) | options, into="output")

    def feed(
        self,
        prompt: Prompt,
        start: int = 0,
        cache: Traced | None = None,
        kind: CacheKind = "default",
        **options: Any,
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
                if self.drawn.situations().get("mixed-layers"):
                    self.require("sliding cache for mixed layers")
                arguments = (self.module, batch, capacity)
                return call(caches.static_cache, *arguments, sliding=True, into="cache")

    def watch(self) -> Traced:
        """Return a list that gains the number of tokens of each pass from now on."""
        return call(models.watch, self.module, into="passes")

    def watch_layers(self) -> Traced:
        """Return a list that gains an entry for each pass through the first layer."""
        return self.watch()

    def train(self, **inputs: Any) -> Traced:
        """Return the loss, and a gradient under each of `gradient_names`."""
        if self.drawn.attention_dropout:
            self.require("option attention_dropout")
        return call(models.training_step, self.module, **inputs, into="step")

    @property
    def gradient_names(self) -> list[str]:
        return list(Reference(self.drawn).weights())
