"""The transformers under test, as the suites see it."""

from typing import Any

import torch
import transformers

from tconform.checking.compare import assert_equal
from tconform.checking.record import RECORD
from tconform.checking.traced import Traced, call
from tconform.model.config import config_for
from tconform.model.description import Model
from tconform.subject.features import offers
from tconform.subject.generate import Generator
from tconform.subject.model import LiveModel, require
from tconform.subject.portable import caches, checkpoints, generation, models


class Subject:
    """The transformers under test. The suites reach its helpers through this, so that they can be
    read and drawn from where there is no transformers."""

    models, caches, generation, checkpoints = models, caches, generation, checkpoints
    generator = Generator
    version: str = transformers.__version__

    @property
    def device(self) -> str:
        return RECORD.get().device

    def judge_in(self, dtype: torch.dtype) -> None:
        """Take tolerances from this precision, whatever the model was built in."""
        RECORD.get().tolerance.dtype = dtype

    def offers(self, description: Model, feature: str) -> bool:
        return offers(description.family, "the family") and offers(description.family, feature)

    def lacks(self, description: Model) -> list[str]:
        """List the description's options that this build does not know."""
        return [need for need in _needs(description) if not self.offers(description, need)]

    def build(self, description: Model, config: Traced | None = None) -> LiveModel:
        """Build the model, from a config that the case has made itself if there is one."""
        self.prepare(description, options=config is None)
        if config is None:
            config = self.new_config(description)
        gains = {"gains": description.gains} if description.gains else {}
        options = self._placement(description) | gains
        module = call(models.build_model, config, seed=description.seed, **options, into="model")
        return self._confirmed(description, module)

    def load(self, description: Model, folder: Traced, **overrides: Any) -> LiveModel:
        options = self._placement(description) | overrides
        module = call(checkpoints.load_model, folder, **options, into="model")
        return self._confirmed(description, module)

    def new_config(self, description: Model, without: str = "", **options: Any) -> Traced:
        options = {k: v for k, v in config_for(description).items() if k != without} | options
        return call(models.new_config, description.family, **options, into="config")

    def prepare(self, description: Model, *, options: bool = True) -> None:
        """End the case as unsupported unless this build can run the description."""
        require(description, "the family", f"{description.attention} attention")
        if options:
            require(description, *_needs(description))

    def _placement(self, description: Model) -> dict[str, Any]:
        record = RECORD.get()
        dtype = getattr(torch, description.dtype) if description.dtype else record.dtype
        self.judge_in(dtype)
        device = {"device": record.device} if record.device != "cpu" else {}
        return {"attention": description.attention, "dtype": dtype, **device}

    def _confirmed(self, description: Model, module: Traced) -> LiveModel:
        name = f"{description.attention} attention took effect"
        if description.attention != "eager" and name not in RECORD.get().outcomes:
            assert_equal(name, module.config._attn_implementation, description.attention)
        return LiveModel(description, module)


def _needs(description: Model) -> list[str]:
    needs = [f"option {key}" for key in config_for(description)]
    if rope := description.rope:
        if rope.spelling != "type" or rope.kind not in {"linear", "dynamic"}:
            needs.append("RoPE types by name")
        if rope.mscale:
            needs.append("YaRN's mscale")
        if rope.truncate is not None:
            needs.append("YaRN's truncate")
    return needs
