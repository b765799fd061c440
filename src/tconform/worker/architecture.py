"""A model of an architecture that has no reference, driven without knowing its parts."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tconform.cases.caches import CacheKind
from tconform.cases.prompts import Prompt
from tconform.models.architectures import by_design
from tconform.testing.endings import Unsupported
from tconform.testing.traced import Traced, call
from tconform.worker.model import LiveModel
from tconform.worker.portable import architectures


@dataclass(frozen=True)
class ArchitectureModel(LiveModel):
    def lacks(self, feature: str) -> Unsupported | None:
        if reason := by_design(self.drawn.family).get(feature):
            return Unsupported(f"by design, {reason}")
        return super().lacks(feature)

    def inputs(self, prompt: Prompt, start: int = 0) -> dict[str, Any]:
        situations = prompt.situations()
        self.require(
            *["padding"] * situations["padded"],
            *["left padding"] * situations["left-padded"],
            *["embeddings"] * prompt.embeds,
        )
        if prompt.counts_real_tokens and self.lacks("position_ids"):  # it counts for itself
            prompt = replace(prompt, positions=None)
        return super().inputs(prompt, start)

    def feed(
        self,
        prompt: Prompt,
        start: int = 0,
        cache: Traced | None = None,
        kind: CacheKind = "default",
        **options: Any,
    ) -> Traced:
        self.require("default cache")
        inputs = self.inputs(prompt, start) | {"use_cache": True} | options
        return call(architectures.step, self.module, cache, start, **inputs, into="output")

    def watch(self) -> Traced:
        return call(architectures.watch_tokens, self.module, into="passes")

    def watch_layers(self) -> Traced:
        return call(architectures.watch_layers, self.module, into="passes")

    def train(self, **inputs: Any) -> Traced:
        return call(architectures.gradient_step, self.module, **inputs, into="step")

    @property
    def gradient_names(self) -> list[str]:
        return ["all weights"]
