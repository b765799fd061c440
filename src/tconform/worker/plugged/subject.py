"""A subject whose models come from a plug-in."""

import inspect
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tconform.cases.caches import CacheKind
from tconform.cases.prompts import Prompt
from tconform.models.config import config_for
from tconform.models.description import Description
from tconform.models.spec import Model
from tconform.models.traits import traits
from tconform.results.check_id import CheckId
from tconform.results.outcomes import STAND_IN, Outcome, Reason
from tconform.results.uses import features_of
from tconform.support.paths import STAND_INS
from tconform.testing.endings import Declined, Lacked, Unsupported, unsupported_on
from tconform.testing.record import RECORD
from tconform.testing.script import literal
from tconform.testing.traced import Traced, call, unwrap
from tconform.testing.truth import Reference
from tconform.worker.architecture import ArchitectureModel
from tconform.worker.features import probe_for
from tconform.worker.model import LiveModel
from tconform.worker.plain_pass import PlainPass
from tconform.worker.plugged.eviction import Eviction, Report, reported
from tconform.worker.plugged.patches import Patches
from tconform.worker.portable import architectures, caches, checkpoints, models, plugins
from tconform.worker.subject import LiveSubject

# How transformers turns down a model class that declares no sdpa.
NO_SDPA = "does not support an attention implementation through"
# The class attributes by which a model tells transformers what it supports.
DECLARED_BY = {
    **dict.fromkeys(["dynamic cache", "sink cache", "4D masks"], ("_supports_cache_class",)),
    **dict.fromkeys(
        ["static cache", "sliding cache"],
        ("_supports_static_cache", "_can_compile_fullgraph", "_setup_cache"),
    ),
}


@dataclass(frozen=True)
class PluggedModel(LiveModel):
    plugin: Traced
    expects_eviction: bool

    def lacks(self, feature: str) -> Unsupported | None:
        plugin = unwrap(self.plugin)
        declined = getattr(plugin, "unsupported", {})
        if feature.endswith("cache") and "cache" in declined:
            return Declined(f"the plug-in declares no cache: {declined['cache']}")
        if self._has("step") and feature not in {"default cache", "eviction"}:
            return Declined(f"the plug-in's step() has no {feature}")
        if feature == "a readable cache":
            return Declined("what the cache holds, since a plug-in is judged by its outputs")
        is_other_cache = feature.endswith(" cache") and feature != "default cache"
        if self._has("kept") and (feature == "generate" or is_other_cache):
            return Declined("generate and other caches, for which kept() is not asked")
        if feature == "saving":
            return Declined("a plug-in's model need not load again without the plug-in")
        if feature == "generate" and "generate" in declined:
            return Declined(f"the plug-in declares no generate: {declined['generate']}")
        if feature.startswith("weight "):
            weights = models.as_in_checkpoints(unwrap(self.module).named_parameters())
            trained = getattr(weights.get(feature.removeprefix("weight ")), "requires_grad", False)
            return None if trained else Declined(f"the plug-in freezes or renames the {feature}")
        if self._is_fork() and self._leaves_out(feature):
            return Lacked(feature)
        return super().lacks(feature)

    def _leaves_out(self, feature: str) -> bool:
        """Tell whether the plug-in's class does not declare what the stock class declares."""
        own, stock = type(models.causal_lm(unwrap(self.module))), self.probe.model_class
        if feature in {"position_ids", "logits_to_keep", "logits_to_keep by index"}:
            name = feature.split()[0]
            return not any(name in taken for taken in inspect.signature(own.forward).parameters)
        flags = DECLARED_BY.get(feature.removesuffix(" by name"), ())
        return any(getattr(stock, flag, False) and not getattr(own, flag, False) for flag in flags)

    def inputs(self, prompt: Prompt, start: int = 0) -> dict[str, Any]:
        uncached = {"use_cache": False} if self.lacks("default cache") else {}
        self.require("keyword arguments")
        return super().inputs(prompt, start) | uncached

    def run(self, prompt: Prompt, **options: Any) -> Traced:
        if options.get("use_cache"):
            self.require("default cache")
        if self._has("step"):
            return self.feed(prompt, 0, self.new_cache("default", 0, 0), "default", **options)
        return super().run(prompt, **options)

    def feed(
        self,
        prompt: Prompt,
        start: int = 0,
        cache: Traced | None = None,
        kind: CacheKind = "default",
        **options: Any,
    ) -> Traced:
        self.require("default cache")
        if start and self._has("kept") and not self.expects_eviction:
            raise Declined("what follows an eviction, but for the eviction check")
        if cache is None:
            cache = self.own_cache()
        if not self._has("step"):
            output = super().feed(prompt, start, cache, kind, **options)
        elif options.keys() - {"use_cache", "keyword"} or not prompt.is_plain:
            raise Declined("the plug-in's step() takes ids alone")
        else:
            ids = prompt.ids[:, start:]
            output = call(plugins.own_step, self.plugin, self.module, ids, cache, into="output")
        if not start and kind in {"default", "dynamic"}:
            self.confirm_used(cache)
        return output

    def new_cache(
        self, kind: CacheKind, batch: int, capacity: int, sinks: int = 1
    ) -> Traced | None:
        if kind in {"default", "dynamic"} and self._has("make_cache"):
            self.require(f"{kind} cache")
            return self.own_cache()
        return super().new_cache(kind, batch, capacity, sinks)

    def own_cache(self) -> Traced | None:
        if not self._has("make_cache"):
            return None
        if not self._has("step"):
            self.require("dynamic cache")  # before which no release takes a cache object
        return self.plugin.make_cache(self.module, into="cache")

    def confirm_used(self, cache: Traced | None) -> None:
        """Some releases copy a cache into one of their own, and leave the given one empty."""
        name = "the plug-in's cache was used"
        readable = hasattr(unwrap(cache), "get_seq_length") and self._has("make_cache")
        if readable and name not in RECORD.get().outcomes:
            length = call(caches.cached_length, cache, into="length")
            _note_inert(name, None if unwrap(length) else "it was swapped for a stock cache")
            if script := RECORD.get().script:
                script.add_comparison(
                    name, f"assert {literal(length)} > 0, 'the cache was not used'"
                )

    def _is_fork(self) -> bool:
        own_class = type(models.causal_lm(unwrap(self.module)))
        return not own_class.__module__.startswith("transformers.")

    def _has(self, hook: str) -> bool:
        return hasattr(unwrap(self.plugin), hook)


class PluggedArchitecture(PluggedModel, ArchitectureModel):
    """Its truth is the plug-in's own plain pass, which is in turn compared with stock's."""


class PluggedSubject(LiveSubject):
    """Serves one case, and leaves the plug-in's contexts at its end."""

    def __init__(
        self, file: str, patches: Patches, check: CheckId, case: object, cleanup: ExitStack
    ):
        self.patches, self.case, self.cleanup = patches, case, cleanup
        self.plugin = call(plugins.import_plugin, file, into="plugin")
        plugin = unwrap(self.plugin)
        if not any(map(check.is_of, getattr(plugin, "families", [check.family]))):
            raise Declined(f"the plug-in is not for {check.family}")
        words = {*traits(case), check.suite, check.name, check.family, *check.parameters}
        words |= {feature.lower() for feature in features_of(str(check), traits(case))}
        for key, reason in getattr(plugin, "unsupported", {}).items():
            if key.lower() in words or (len(key) > 4 and key.lower() in str(check)):
                raise Declined(f"the plug-in declares no {key}: {reason}")
        self.policy = Eviction.declared_by(self.plugin)
        self._expects_eviction = False

    def eviction(self) -> Eviction:
        if self.policy is None:
            return super().eviction()
        self._expects_eviction = True
        return self.policy

    def eviction_report(self) -> Report:
        if not hasattr(unwrap(self.plugin), "kept"):
            return super().eviction_report()
        self._expects_eviction = True
        return partial(reported, self.plugin)

    def build(self, model: Model, config: Traced | None = None) -> LiveModel:
        if config is not None:
            raise Declined("models that are built from a config")
        self.prepare(model)
        if isinstance(model, Description):
            return self.load(model, self.write_checkpoint(model, config_for(model)))
        folder = call(checkpoints.new_folder, into="folder").name
        if model.weights:
            recipe = (model.config, model.weights, model.seed)
            call(architectures.write_random_checkpoint, folder, *recipe)
        else:
            self._made(model, None, self._placement(model)).save_pretrained(folder)
        return self.load(model, folder)

    def load(self, model: Model, folder: Traced, **overrides: Any) -> LiveModel:
        reach = getattr(self.case, "reach", 0)
        if overrides:
            raise Declined("config options that are given at loading")
        if self.policy and reach > self.policy.budget and not self._expects_eviction:
            raise Declined("past the plug-in's budget, where the eviction check takes over")
        # Nothing says that a patched model can be copied, resized or called in other spellings.
        model = replace(model, past=(), call_spelling=None)
        loaded, probe = self._loaded(model, folder), probe_for(model)
        ours = (self.plugin, self._expects_eviction)
        if isinstance(model, Description):
            return PluggedModel(model, lambda: loaded.model, probe, Reference(model), *ours)
        truth = PlainPass(lambda: self._loaded(replace(model, attention="eager"), folder).model)
        return PluggedArchitecture(model, lambda: loaded.model, probe, truth, *ours)

    def _loaded(self, model: Model, folder: Traced) -> Traced:
        options = self._placement(model)
        with self.patches.watching(model), unsupported_on(ValueError, saying=(NO_SDPA,)):
            loaded = call(plugins.load_through, self.plugin, folder, **options, into="loaded")
        self.cleanup.callback(self._leave, model, loaded)
        return loaded

    def _leave(self, model: Model, loaded: Traced) -> None:
        record, name = RECORD.get(), "the plug-in ran"
        if name not in record.outcomes and record.outcomes:
            why = self.patches.why_inert(model, unwrap(self.plugin), unwrap(loaded.model))
            _note_inert(name, why, "set-up")
            parts = (part for name, part in sys.modules.items() if name.startswith("flash_attn."))
            if any(STAND_INS in Path(part.__file__ or "").parents for part in parts):
                record.add(Outcome(STAND_IN, "pass", reason="set-up"))
        call(plugins.leave, loaded)


def _note_inert(name: str, why: str | None, reason: Reason = "") -> None:
    passed = Outcome(name, "pass", reason=reason)
    RECORD.get().add(Outcome(name, "inert", detail=why) if why else passed)
