"""What a build is given to make a model, whether or not the reference can describe it."""

from typing import Any

from tconform.models.config import config_for
from tconform.models.description import Data, Description
from tconform.models.families import model_type


class ModelSpec(Data, frozen=True, kw_only=True):
    """A model of any architecture. Its truth is the build's own plain pass."""

    model_type: str
    config: dict[str, Any]  # the keys of its config.json
    seed: int = 0  # of its weights
    attention: str = "eager"  # or "default", to leave the choice to the build
    dtype: str | None = None  # None: whichever the run asks for

    @property
    def family(self) -> str:
        return self.model_type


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
