"""Call a model, and return all that it gives as tensors and plain values, by name."""

import copy
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves

from tconform.worker.portable.architectures import step
from tconform.worker.portable.caches import dynamic_cache
from tconform.worker.portable.generation import generate
from tconform.worker.portable.models import accepts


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


def with_all_it_takes(model: Any, ids: Any) -> dict[str, Any]:
    """A pass with a value for each further argument that the model declares."""
    config, width = model.config.get_text_config(), model.get_input_embeddings().weight.shape[1]
    inputs = {"labels": ids, "num_items_in_batch": 7, "shift_labels": ids.flip(1)}
    offered = {"token_type_ids": ids % 2, "attention_mask": torch.ones_like(ids)}
    if getattr(config, "add_cross_attention", hasattr(config, "encoder_layers")):
        states = torch.arange(
            2 * 3 * getattr(config, "hidden_size", width), device=ids.device
        ).sin()
        offered["encoder_hidden_states"] = states.view(2, 3, -1).to(model.dtype)
        offered["encoder_attention_mask"] = torch.tensor([[1, 1, 0], [1, 1, 1]], device=ids.device)
    inputs |= {name: value for name, value in offered.items() if accepts(model, name)}
    return outputs_of(model, input_ids=ids, **inputs)


def with_other_implementations(model: Any, real: Any, **inputs: Any) -> dict[str, Any]:
    """The logits under sdpa, and with the experts' plain loop if the model has experts."""
    twin, has_experts = copy.deepcopy(model), any("experts" in n for n, _ in model.named_modules())
    if getattr(twin, "_supports_sdpa", False):
        twin.set_attn_implementation("sdpa")
    if has_experts and hasattr(twin, "set_experts_implementation"):
        twin.set_experts_implementation("eager")
    return {"logits": twin(**inputs).logits[real]}


def kept_apart(model: Any, ids: Any) -> dict[str, Any]:
    """The logits of two documents in one row. Not every model can keep them apart."""
    packed = {"position_ids": torch.arange(ids.shape[1], device=ids.device)[None] % 7}
    rows = (ids, torch.cat([ids[:, :7].flip(1), ids[:, 7:]], 1))
    logits, other = (model(input_ids=row, **packed, use_cache=False).logits for row in rows)
    if not torch.allclose(logits[:, 7:], other[:, 7:], atol=0.01 * float(logits.std())):
        raise NotImplementedError("packed documents see one another")
    return {"logits": logits}


def tuple_from_embeddings(model: Any, ids: Any) -> dict[str, Any]:
    embeds = model.get_input_embeddings()(ids)
    output = model(inputs_embeds=embeds, labels=ids, return_dict=False, use_cache=False)
    return {"shapes": shapes_of(output), "values": joined(output), "embeddings afterwards": embeds}


def over_own_cache(model: Any, ids: Any, knows_config: bool) -> dict[str, Any]:
    """Feed and reorder a cache that the caller made and goes on holding."""
    cache = dynamic_cache(model.config if knows_config else None)
    logits = [step(model, cache, 0, input_ids=ids[:, :7], use_cache=True).logits]
    cache.reorder_cache(torch.tensor([1, 0], device=ids.device))
    for start, stop in [(7, 8), (8, 11)]:
        logits.append(step(model, cache, start, input_ids=ids[:, start:stop]).logits)
    return {"logits": joined(logits), "length": int(cache.get_seq_length())}


def decoded_twice(model: Any, ids: Any, mask: Any) -> dict[str, Any]:
    """Decode from embeddings, and then from ids on top of the cache that this returned."""
    settings = {"max_new_tokens": 2, "min_new_tokens": 2, "do_sample": False, "pad_token_id": 0}
    settings |= {"return_dict_in_generate": True, "output_logits": True}
    inputs = {"input_ids": ids, "attention_mask": mask}
    if accepts(model, "inputs_embeds"):
        inputs["inputs_embeds"] = model.get_input_embeddings()(ids)
    first = model.generate(**inputs, **settings)
    longer = torch.cat([first.sequences, ids[:, -2:]], 1)
    mask = torch.nn.functional.pad(mask, (0, 4), value=1)
    second = generate(
        model, cache=first.past_key_values, input_ids=longer, attention_mask=mask, **settings
    )
    return {"tokens": second.sequences, "logits": joined([first.logits, second.logits])}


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


def whatever_it_gives(model: Any, real: Any, *leading: Any, **inputs: Any) -> dict[str, Any]:
    """The same for a call with any arguments, and its gradients if the model is training."""
    model.zero_grad()
    with torch.set_grad_enabled(model.training):
        output = model(*leading, **inputs)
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
