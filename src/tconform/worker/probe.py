"""Try features on a tiny model of one family, and remember the answers."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import torch
import transformers

from tconform.models.description import Description
from tconform.models.spec import Model, spec_of
from tconform.worker import footprints, reach
from tconform.worker.portable import architectures, generation, models

PROBING = ContextVar("probing", default=False)
# How Python and transformers turn down an argument, a method or a setting that they do not know.
REFUSALS = (ValueError, TypeError, AttributeError, NotImplementedError, ImportError)
IDS = torch.tensor([[3, 1, 4, 2]])


class Probe:
    """Questions about one family in this build."""

    def __init__(self, plain: Model, question_for: Callable[[str], "Question"]):
        """`plain` is a tiny model of the family, on which features are tried."""
        self.family, self._spec = plain.family, spec_of(plain)
        self.has_reference = isinstance(plain, Description)
        self._question_for = question_for
        self._answers, self._parts = footprints.Memo(), footprints.Memo()

    def _ask(self, question: "Question") -> bool:
        token, dtype = PROBING.set(True), torch.get_default_dtype()
        try:
            with torch.no_grad(), torch.random.fork_rng([]), reach.not_counted():
                return self._is_known() and bool(question(self))
        except (Exception, SystemExit):  # noqa: BLE001 - broken is not absent: the check runs
            return True
        finally:
            PROBING.reset(token)
            torch.set_default_dtype(dtype)  # which a refused model may have left changed

    def offers(self, feature: str) -> bool:
        return self._answers.get(feature, lambda: self._ask(self._question_for(feature)))

    def _is_known(self) -> bool:
        return self._spec.model_type in transformers.CONFIG_MAPPING

    @property
    def model_class(self) -> Any:
        def look_up() -> Any:
            config_class = transformers.CONFIG_MAPPING[self._spec.model_type]
            return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[config_class]

        return self._parts.get("class", look_up)

    @property
    def config(self) -> Any:
        return self._parts.get("config", self.model_class.config_class)

    def declares(self, argument: str) -> bool:
        return argument in inspect.signature(self.model_class.forward).parameters

    def build(self, attention: str = "eager", dtype: Any = torch.float32, **options: Any) -> Any:
        config = models.new_config(self._spec.model_type, **deepcopy(self._spec.config | options))
        make = models.build_model if self.has_reference else architectures.random_model
        return make(config, 0, attention, dtype)

    @property
    def model(self) -> Any:
        return self._parts.get("model", self.build)

    @property
    def logits(self) -> Any:
        return self._parts.get("logits", lambda: self.model(IDS, use_cache=False).logits)

    def works(self, use: Callable[[], object], *refusals: type[Exception]) -> bool:
        """Tell whether this is not refused, and does not answer False."""
        refusals = refusals or REFUSALS
        _ = self.logits  # what a plain pass raises is no refusal
        try:
            return use() is not False
        except refusals:
            return False

    def filled(self, cache: Any, model: Any = None) -> Any:
        return models.feed(
            model or self.model, cache, 0, input_ids=IDS, use_cache=True
        ).past_key_values

    def generated(self, **settings: Any) -> Any:
        inputs: dict[str, Any] = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS)}
        brief: dict[str, Any] = {
            "max_new_tokens": 2,
            "pad_token_id": 0,
            "return_dict_in_generate": True,
        }
        return generation.generate(
            self.build(use_sliding_window=True), **inputs, **brief, **settings
        )


Question = Callable[[Probe], object]
