"""The transformers under test, as the suites see it."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from tconform.cases.caches import Operations, Split
from tconform.models.config import config_for
from tconform.models.description import Description
from tconform.models.families import FAMILIES, model_type
from tconform.models.spec import Model, ModelSpec, spec_of
from tconform.testing.compare import assert_equal
from tconform.testing.endings import Lacked, Unsupported
from tconform.testing.record import RECORD
from tconform.testing.traced import Traced, call
from tconform.testing.truth import Reference
from tconform.worker import calls
from tconform.worker.architecture import ArchitectureModel
from tconform.worker.cache import LiveCache
from tconform.worker.features import probe_for
from tconform.worker.files import Files
from tconform.worker.generate import Generator
from tconform.worker.model import LiveModel
from tconform.worker.plain_pass import PlainPass
from tconform.worker.plugged.eviction import Eviction, Report
from tconform.worker.portable import (
    architectures,
    batching,
    caches,
    checkpoints,
    configs,
    generation,
    heads,
    kernels,
    life,
    loading,
    methods,
    models,
    outputs,
    processors,
    texts,
    tokenizers,
    trainers,
)

ONLY_IN_TRAINING = {"attention_dropout", "router_jitter_noise"}  # which asks for them itself


class LiveSubject:
    """The transformers under test. The suites reach its helpers through this, so that they can be
    read and drawn from where there is no transformers."""

    models, caches, generation, checkpoints = models, caches, generation, checkpoints
    kernels, architectures, life, outputs = kernels, architectures, life, outputs
    configs, heads, loading, methods, processors = configs, heads, loading, methods, processors
    generator, holding, plain_pass = Generator, LiveCache, PlainPass
    calls, files = calls, Files
    batching, tokenizers, trainers, texts = batching, tokenizers, trainers, texts
    version: str = transformers.__version__
    transformers = Traced("transformers", transformers)

    def __init__(self, substitutions: Sequence[str] = ()):
        self._substitutions = substitutions

    @property
    def device(self) -> str:
        return RECORD.get().device

    def judge_in(self, dtype: torch.dtype) -> None:
        """Take tolerances from this precision, whatever the model was built in."""
        RECORD.get().tolerance.dtype = dtype

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Switch on torch.compile, which is off so that no release compiles unasked."""
        from torch._dynamo import config

        with patch.dict(os.environ, TORCHDYNAMO_DISABLE="0"), config.patch(disable=False):
            call(kernels.compile_afresh, self.device)
            yield

    def lacks(self, model: Model) -> list[str]:
        """List the model's options that this build does not know."""
        return [need for need in _needs(model) if not probe_for(model).offers(need)]

    def build(self, model: Model, config: Traced | None = None) -> LiveModel:
        """Build the model, from a config that the case has made itself if there is one."""
        self.prepare(model, options=config is None)
        placement = self._placement(model)

        def make() -> Traced:
            return self._confirmed(model, self._made(model, config, placement))

        if config is None:
            return self._live(model, make)
        module = make()  # at once, since the case may be waiting for a refusal
        return self._live(model, lambda: module)

    def with_head(self, model: Description, auto_class: str, **options: Any) -> Traced:
        if not probe_for(model).offers(f"head {auto_class}"):
            raise Lacked(auto_class)
        config, placement = self.new_config(model, **options), self._placement(model)
        return call(heads.build_any, auto_class, config, model.seed, **placement, into="model")

    def load(self, model: Model, folder: Traced, **overrides: Any) -> LiveModel:
        options = self._placement(model) | overrides
        module = call(checkpoints.load_model, folder, **options, into="model")
        self._confirmed(model, module)
        return self._live(model, lambda: module)

    def cache(self, model: LiveModel, case: Split | Operations) -> LiveCache:
        """Make the empty cache that the case asks for."""
        value = model.new_cache(case.cache, case.prompt.batch, case.capacity)
        cache = LiveCache(model, case.cache, value, case.prompt.columns(0, 0))
        cache.keeps_own = isinstance(case, Split) and case.keeps_own_cache
        cache.may_forget = case.cache == "trimmed"
        if isinstance(case, Operations) and case.records_past:
            cache.record_past()
        return cache

    def new_config(self, model: Model, without: str = "", **options: Any) -> Traced:
        spec = spec_of(model)
        options = {k: v for k, v in spec.config.items() if k != without} | options
        is_a_file = isinstance(model, ModelSpec) or model.source
        if is_a_file and not any(isinstance(value, Traced) for value in options.values()):
            options = {"model_type": spec.model_type} | options
            return call(models.config_from_file, options, into="config")
        options.pop("model_type", None)
        return call(models.new_config, spec.model_type, **options, into="config")

    def prepare(self, model: Model, *, options: bool = True) -> None:
        """End the case as unsupported unless this build can run the model."""
        basics = ["the family", f"{model.attention} attention"]
        for feature in basics + (_needs(model) if options else []):
            if not probe_for(model).offers(feature):
                raise Lacked(feature)

    def write_checkpoint(
        self, description: Description, config: dict[str, Any], extra_shapes: Any = (), **form: str
    ) -> Traced:
        """Return a folder with the description's weights and this config, of our own writing."""
        shapes = {
            name: list(weight.shape) for name, weight in Reference(description).weights().items()
        }
        classes = [f"{FAMILIES[description.family].classes}ForCausalLM"]
        config = {"model_type": model_type(description.family), "architectures": classes} | config
        folder = call(checkpoints.new_folder, into="folder").name
        weights = (shapes | dict(extra_shapes), description.seed, description.gains)
        call(checkpoints.write_checkpoint, folder, config, *weights, **form)
        return folder

    def require_its_own_tokenizers(self) -> None:
        for substitution in self._substitutions:
            if substitution.startswith("tokenizers"):
                raise Unsupported(f"it runs on {substitution}")

    def eviction(self) -> Eviction:
        raise Unsupported("only a plug-in declares which tokens it keeps")

    def eviction_report(self) -> Report:
        raise Unsupported("only a plug-in reports which tokens it kept")

    def from_checkpoint(self, model: Model) -> LiveModel:
        """Load the model from files that are the same for every build."""
        if isinstance(model, ModelSpec):
            return self.build(model)
        self.prepare(model)
        return self.load(model, self.write_checkpoint(model, config_for(model)))

    def _made(self, model: Model, config: Traced | None, placement: dict[str, Any]) -> Traced:
        if isinstance(model, ModelSpec) and model.weights:
            recipe = (model.config, model.weights, model.seed)
            return call(architectures.loaded_model, *recipe, **placement, into="model")
        config = self.new_config(model) if config is None else config
        if isinstance(model, ModelSpec):
            return call(architectures.random_model, config, model.seed, **placement, into="model")
        gains: dict[str, Any] = {"gains": model.gains} if model.gains else {}
        return call(models.build_model, config, seed=model.seed, **placement | gains, into="model")

    def _live(self, model: Model, make: Callable[[], Traced]) -> LiveModel:
        if not (isinstance(model, ModelSpec) or RECORD.get().is_own_truth):
            return LiveModel(model, make, probe_for(model), Reference(model))
        eager = self._placement(model) | {"attention": "eager"}
        if not isinstance(model, ModelSpec):
            plain = PlainPass(lambda: self._made(model, None, eager))
            return LiveModel(model, make, probe_for(model), plain)
        make = functools.cache(make)
        # A loaded model is eager and makes plain passes only, so it need not be loaded twice.
        truth = PlainPass(make if model.weights else lambda: self._made(model, None, eager))
        return ArchitectureModel(model, make, probe_for(model), truth)

    def _placement(self, model: Model) -> dict[str, Any]:
        record = RECORD.get()
        dtype = getattr(torch, model.dtype) if model.dtype else record.dtype
        self.judge_in(dtype)
        device = {"device": Traced("device", record.device)} if record.device != "cpu" else {}
        return {"attention": model.attention, "dtype": dtype, **device}

    def _confirmed(self, model: Model, module: Traced) -> Traced:
        name = f"{model.attention} attention took effect"
        if model.attention not in {"eager", "default"} and name not in RECORD.get().outcomes:
            assert_equal(name, module.config._attn_implementation, model.attention, reason="set-up")
        return module


def _needs(description: Model) -> list[str]:
    # A config from a file must run as it is, or the release is wrong for it.
    if isinstance(description, ModelSpec) or description.source:
        return []
    needs = [f"option {key}" for key in config_for(description) if key not in ONLY_IN_TRAINING]
    if rope := description.rope:
        own_kind = FAMILIES[description.family].scalings == (rope.kind,)
        if rope.spelling != "type" or not (own_kind or rope.kind in {"linear", "dynamic"}):
            needs.append("RoPE types by name")
        if rope.factor == 1:  # which older releases document as too small
            needs.append("RoPE types by name")
        if rope.mscale:
            needs.append("YaRN's mscale")
        if rope.truncate is not None:
            needs.append("YaRN's truncate")
    return needs
