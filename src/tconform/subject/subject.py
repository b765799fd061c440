"""The transformers under test, as the suites see it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from tconform.checking import oracle
from tconform.checking.compare import assert_equal
from tconform.checking.record import RECORD
from tconform.checking.traced import Traced, Unsupported, call
from tconform.model.config import config_for
from tconform.model.description import Model
from tconform.model.families import FAMILIES, model_type
from tconform.outcomes import LACKS
from tconform.subject.features import probe_of
from tconform.subject.generate import Generator
from tconform.subject.model import LiveModel
from tconform.subject.plugged.eviction import Eviction
from tconform.subject.portable import caches, checkpoints, generation, kernels, models

ONLY_IN_TRAINING = {"attention_dropout", "router_jitter_noise"}  # which asks for them itself


class Subject:
    """The transformers under test. The suites reach its helpers through this, so that they can be
    read and drawn from where there is no transformers."""

    models, caches, generation, checkpoints = models, caches, generation, checkpoints
    kernels = kernels
    generator = Generator
    version: str = transformers.__version__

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

    def lacks(self, description: Model) -> list[str]:
        """List the description's options that this build does not know."""
        return [
            need for need in _needs(description) if not probe_of(description.family).offers(need)
        ]

    def build(self, description: Model, config: Traced | None = None) -> LiveModel:
        """Build the model, from a config that the case has made itself if there is one."""
        self.prepare(description, options=config is None)
        gains = {"gains": description.gains} if description.gains else {}
        options = {"seed": description.seed} | self._placement(description) | gains

        def make() -> Traced:
            source = self.new_config(description) if config is None else config
            module = call(models.build_model, source, **options, into="model")
            return self._confirmed(description, module)

        if config is None:
            return LiveModel(description, make, probe_of(description.family))
        module = make()  # at once, since the case may be waiting for a refusal
        return LiveModel(description, lambda: module, probe_of(description.family))

    def load(self, description: Model, folder: Traced, **overrides: Any) -> LiveModel:
        options = self._placement(description) | overrides
        module = call(checkpoints.load_model, folder, **options, into="model")
        self._confirmed(description, module)
        return LiveModel(description, lambda: module, probe_of(description.family))

    def new_config(self, description: Model, without: str = "", **options: Any) -> Traced:
        options = {k: v for k, v in config_for(description).items() if k != without} | options
        if description.source and not any(isinstance(value, Traced) for value in options.values()):
            return call(models.config_from_file, options, into="config")
        options.pop("model_type", None)
        return call(models.new_config, model_type(description.family), **options, into="config")

    def prepare(self, description: Model, *, options: bool = True) -> None:
        """End the case as unsupported unless this build can run the description."""
        basics = ["the family", f"{description.attention} attention"]
        for feature in basics + (_needs(description) if options else []):
            if not probe_of(description.family).offers(feature):
                raise Unsupported(LACKS + feature)

    def write_checkpoint(
        self, description: Model, config: dict[str, Any], extra_shapes: Any = (), **form: str
    ) -> Traced:
        """Return a folder with the description's weights and this config, of our own writing."""
        shapes = {name: list(weight.shape) for name, weight in oracle.weights(description).items()}
        classes = [f"{FAMILIES[description.family].classes}ForCausalLM"]
        config = {"model_type": model_type(description.family), "architectures": classes} | config
        folder = call(checkpoints.new_folder, into="folder").name
        weights = (shapes | dict(extra_shapes), description.seed, description.gains)
        call(checkpoints.write_checkpoint, folder, config, *weights, **form)
        return folder

    def eviction(self) -> Eviction:
        raise Unsupported("only a plug-in declares which tokens it keeps")

    def _placement(self, description: Model) -> dict[str, Any]:
        record = RECORD.get()
        dtype = getattr(torch, description.dtype) if description.dtype else record.dtype
        self.judge_in(dtype)
        device = {"device": record.device} if record.device != "cpu" else {}
        return {"attention": description.attention, "dtype": dtype, **device}

    def _confirmed(self, description: Model, module: Traced) -> Traced:
        name = f"{description.attention} attention took effect"
        if description.attention not in {"eager", "default"} and name not in RECORD.get().outcomes:
            assert_equal(name, module.config._attn_implementation, description.attention)
        return module


def _needs(description: Model) -> list[str]:
    if description.source:  # the user's model must run as it is, or the release is wrong for it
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
