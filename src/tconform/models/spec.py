"""What a build is given to make a model, whether or not the reference can describe it."""

import json
import re
from typing import Any

from tconform.models.blueprint import ORDINARY_TOKENS, VOCAB, Weights
from tconform.models.config import config_for
from tconform.models.description import Description, Varied
from tconform.models.families import model_type

DROPOUT = re.compile(r"\w*(dropout(_prob|_rate)?|pdrop)")


class ModelSpec(Varied, frozen=True, kw_only=True):
    """A model of any architecture. Its truth is the build's own plain pass."""

    model_type: str
    config: dict[str, Any]  # the keys of its config.json
    seed: int = 0  # of its weights
    attention: str = "eager"  # or "default", to leave the choice to the build
    dtype: str | None = None  # None: whichever the run asks for
    options: tuple[str, ...] = ()  # the keys of the config that were moved off their defaults
    weights: Weights | None = None  # if set, it is loaded from a checkpoint of these tensors

    def situations(self) -> dict[str, bool]:
        return super().situations() | {f"option:{key}": True for key in self.options}

    @property
    def family(self) -> str:
        return self.model_type

    @property
    def vocab(self) -> int:
        """Count the tokens that prompts are drawn from."""
        return min(int(self.config.get("vocab_size", ORDINARY_TOKENS)), ORDINARY_TOKENS)

    @property
    def has_experts(self) -> bool:
        return "experts" in json.dumps(self.config)

    @property
    def is_random_in_training(self) -> bool:
        return bool(re.search(rf'"{DROPOUT.pattern}": 0\.0*[1-9]', json.dumps(self.config)))

    @property
    def active_window(self) -> int | None:
        return self.config.get("sliding_window")

    @property
    def trained_length(self) -> int:
        return int(self.config.get("max_position_embeddings", VOCAB))


Model = ModelSpec | Description


def spec_of(model: Model) -> ModelSpec:
    if isinstance(model, ModelSpec):
        return model
    return ModelSpec(
        model_type=model_type(model.family),
        config=config_for(model),
        seed=model.seed,
        attention=model.attention,
        dtype=model.dtype,
    )
