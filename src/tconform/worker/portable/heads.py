"""Build and call a model with any head."""

from typing import Any

import torch
import transformers

from tconform.reference.weights import seeded_weight
from tconform.worker.portable.models import as_in_checkpoints, loading_options
from tconform.worker.portable.outputs import joined, shapes_of


def build_any(
    auto_class: str, config: Any, seed: int, attention: str, dtype: Any, device: str = "cpu"
) -> Any:
    """A model whose body has the weights that the causal model of this seed has."""
    options = loading_options(attention, dtype)
    model = getattr(transformers, auto_class).from_config(config, **options)
    prefix = "model." if model.base_model is model else ""
    for name, parameter in as_in_checkpoints(model.named_parameters()).items():
        name = prefix + name.replace("transformer.", "model.")
        parameter.data.copy_(seeded_weight(name, parameter.shape, seed))
    return model.to(device).eval()


def head_outputs(model: Any, head: str, form: str, ids: Any, **inputs: Any) -> dict[str, Any]:
    """The loss and the logits, with labels of this form that are made from the ids."""
    count = model.config.num_labels
    classes = (ids if head == "TokenClassification" else ids[:, -1]) % count
    numbers = (ids[:, -1:] + torch.arange(count, device=ids.device)) % 3 / 2
    forms = {"int32": classes.int(), "column": classes[..., None], "numbers": numbers.squeeze(-1)}
    labels = forms.get(form, classes).clone()
    if form == "ignored":
        labels[-1, ...] = -100
    if head == "QuestionAnswering":
        starts = ids[:, :1] % ids.shape[1] if form == "column" else ids[:, 0] % ids.shape[1]
        inputs |= {"start_positions": starts, "end_positions": starts + 9 * (form == "ignored")}
    else:
        inputs["labels"] = labels
    output = model(**inputs)
    loss, *rest = output[: 3 if head == "QuestionAnswering" else 2]
    real = inputs.get("attention_mask", torch.ones_like(ids)).bool()
    is_whole = bool(real.all())  # or else the loss counts positions whose logits mean nothing
    return {
        "shapes": shapes_of([loss, rest]),
        "logits": joined(rest) if is_whole else None,
        "loss": loss if is_whole else None,
        "problem type": model.config.problem_type,
    }
