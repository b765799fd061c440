"""Call a model, and return all that it gives as tensors and plain values, by name."""

from typing import Any
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves


def joined(tensors: Any) -> Any:
    """Nested tensors as one vector, or None if there are none."""
    parts = [part.flatten().float() for part in tree_leaves(tensors) if torch.is_tensor(part)]
    return torch.cat(parts) if parts else None


def shapes_of(tensors: Any) -> list[Any]:
    return [list(part.shape) for part in tree_leaves(tensors) if torch.is_tensor(part)]


def outputs_of(model: Any, real: Any = None, **inputs: Any) -> dict[str, Any]:
    """What a pass returns. `real` picks the positions whose logits mean something."""
    output = model(**inputs)
    inner = {name: output.get(name) for name in ("hidden_states", "attentions", "router_logits")}
    return {
        "logits": output.logits if real is None else output.logits[real],
        "loss": output.get("loss"),
        "auxiliary loss": output.get("aux_loss"),
        "shapes of the inner states": {name: shapes_of(parts) for name, parts in inner.items()},
        **{name: joined(parts) for name, parts in inner.items() if real is None},
        "arguments afterwards": joined(inputs),
    }


def gradients_of(model: Any, **inputs: Any) -> dict[str, Any]:
    """A training step, in which dropout scales what it would thin, so that nothing is random."""

    def scaled(values: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return values * (1 - p) if training else values

    model.train().zero_grad()
    with torch.enable_grad(), patch("torch.nn.functional.dropout", scaled):
        output = model(**inputs)
        output.loss.backward()
    model.eval()
    # Releases name and fuse their weights differently, so the gradients go by their total size.
    sizes = [
        joined([w.grad for w in model.parameters() if (w.dim() > 1) is kind])
        for kind in (True, False)
    ]
    return {
        "logits": output.logits.detach(),
        "loss": output.loss.detach(),
        "gradient of the embeddings": model.get_input_embeddings().weight.grad,
        "size of the gradients": torch.stack([s.double().norm() for s in sizes if s is not None]),
    }


def whatever_it_gives(model: Any, real: Any, **inputs: Any) -> dict[str, Any]:
    """The same for a call with any arguments, and its gradients if the model is training."""
    model.zero_grad()
    with torch.set_grad_enabled(model.training):
        output = model(**inputs)
        parts = list(output.values() if hasattr(output, "values") else output)
        loss = parts.pop(0) if "labels" in inputs else None
        if model.training:
            (parts[0][:, -1].sum() if loss is None else loss).backward()
    is_cache = [hasattr(part, "get_seq_length") for part in parts]
    states = [x for x in tree_leaves(parts[1:]) if torch.is_tensor(x) and x.dim() == 3]
    return {
        "kind of result": "tuple" if isinstance(output, tuple) else "dict",
        "shapes": shapes_of(parts),
        "cached": [
            int(p.get_seq_length()) for p, holds in zip(parts, is_cache, strict=True) if holds
        ],
        "logits": parts[0][real[:, -parts[0].shape[1] :]],
        "hidden states": joined([state[real] for state in states]),
        "loss": loss,
        "gradients": joined([weight.grad for weight in model.parameters()]),
        "arguments afterwards": joined(inputs),
    }
