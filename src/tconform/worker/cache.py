"""A cache in the subject, with the tokens that it should be holding."""

from dataclasses import dataclass
from typing import Any

import torch

from tconform.cases.caches import CacheKind, Operation
from tconform.cases.prompts import Prompt
from tconform.testing.endings import may_refuse, where_offered
from tconform.testing.traced import Traced, call
from tconform.worker.model import LiveModel
from tconform.worker.portable import caches


@dataclass
class LiveCache:
    model: LiveModel
    kind: CacheKind
    value: Any  # the traced cache, or None until the model makes its own
    held: Prompt
    keeps_own: bool = False  # feed the same object again, not the one that comes back
    may_forget: bool = False  # what a window has left, and so may refuse to roll back
    start: int = 0  # of the tokens that were fed last

    def record_past(self) -> None:
        """Ask it to keep what it takes to roll back past a window."""
        self.model.require("crop past a window")
        self.value.activate_past_recording()
        self.may_forget = False

    def feed(self, prompt: Prompt, **options: Any) -> Traced:
        """Run those of the prompt's tokens that it does not hold yet."""
        self.start, self.held = self.held.length, prompt
        output = self.model.feed(prompt, self.start, self.value, self.kind, **options)
        if options.get("use_cache", True) and not self.keeps_own:
            self.value = output.past_key_values
            if self.kind == "legacy":
                self.value = call(caches.as_tuples, self.value, into="cache")
        return output

    def stored(self, layer: int, newest: int) -> Traced:
        """Return the newest keys and values of a layer, as [row, token, head, feature]."""
        return call(caches.stored, self.value, layer, self.held.length, newest, into="held")

    def length(self) -> Traced:
        return call(caches.cached_length, self.value)

    def apply(self, name: str, operation: Operation) -> None:
        """Do anything to it but feeding."""
        match operation.name:
            case "copy":  # and spoil the original, with which the copy must share nothing
                original, self.value = self.value, call(caches.copied, self.value, into="cache")
                longer = self.held.extended([[1]] * self.held.batch)
                self.model.feed(longer, self.held.length, original, self.kind)
            case "split" | "legacy" | "rebuild":
                self.may_forget |= operation.with_config  # which makes it a trimmed cache
                with where_offered(name):
                    self.value = self._round_trip(operation)
            case _:
                with may_refuse(
                    RuntimeError, ValueError, saying="`crop`" if self.may_forget else ()
                ):
                    self._change_in_place(operation)
        self.held = operation.applied_to(self.held)

    def _round_trip(self, operation: Operation) -> Traced:
        model = self.model
        model.require(operation.name)
        if operation.name == "split":
            arguments = (model.module, self.value, self.held.batch, operation.count)
            return call(caches.split_and_merged, *arguments, into="cache")
        if operation.name == "legacy":
            return call(caches.through_tuples, self.value, into="cache")
        if not operation.with_config:
            return call(caches.rebuilt, self.value, into="cache")
        model.require("trimmed cache")
        return call(caches.rebuilt, self.value, config=model.module.config, into="cache")

    def _change_in_place(self, operation: Operation) -> None:
        require, cache = self.model.require, self.value
        fixed_size, rows = self.kind in {"static", "sliding"}, torch.tensor(operation.rows)
        match operation.name:
            case "crop":
                require("static crop" if fixed_size else "crop")
                cache.crop(-operation.count)
            case "crop_to":
                require("crop to a length")
                cache.crop(operation.count)
            case "reset":
                require(f"{self.kind} cache" if fixed_size else "dynamic reset")
                cache.reset()
            case "reorder":
                cache.reorder_cache(rows)
            case "select":
                require("select")
                cache.batch_select_indices(rows)
            case "repeat":
                require("repeat")
                cache.batch_repeat_interleave(operation.count)
