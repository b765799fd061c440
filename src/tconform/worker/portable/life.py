"""What can happen to a model. Each function returns the model to go on with."""

import contextlib
import copy
import tempfile
from typing import Any

import torch

from tconform.worker.portable.models import loading_options


def few_tokens(model: Any) -> dict[str, Any]:
    ids = torch.ones(4, 2, dtype=torch.long, device=model.device)
    return {"input_ids": ids, "attention_mask": ids.clone()}


def attention_of(model: Any) -> str:
    return getattr(model.config, "_attn_implementation", "default")


def after_a_pass(model: Any) -> Any:
    inputs = few_tokens(model)
    inputs["attention_mask"][0, 1] = 0
    model(**inputs, output_hidden_states=True)
    return model


def after_generating(model: Any) -> Any:
    settings = {"do_sample": True, "temperature": 0.5, "repetition_penalty": 2.0}
    model.generate(**few_tokens(model), max_new_tokens=2, pad_token_id=0, **settings)
    return model


def after_a_static_cache(model: Any) -> Any:
    settings = {"cache_implementation": "static", "pad_token_id": 0}
    model.generate(**few_tokens(model), max_new_tokens=2, **settings)
    return model


def after_an_exception(model: Any) -> Any:
    def interrupt(*_: Any) -> None:
        raise InterruptedError

    hook = model.get_output_embeddings().register_forward_pre_hook(interrupt)
    with contextlib.suppress(InterruptedError):
        model(**few_tokens(model), output_hidden_states=True)
    with contextlib.suppress(InterruptedError):
        model.generate(**few_tokens(model), max_new_tokens=2, pad_token_id=0, num_beams=2)
    hook.remove()
    return model


def backward_pass(model: Any) -> None:
    was_training = model.training
    with torch.enable_grad():
        model.train()(**few_tokens(model)).logits.float().logsumexp(-1).mean().backward()
    model.train(was_training)


def after_a_backward_pass(model: Any) -> Any:
    backward_pass(model)
    model.zero_grad()
    return model


def updated(model: Any) -> Any:
    """Take one step of signed gradient descent."""
    backward_pass(model)
    for weight in model.parameters():
        if weight.grad is not None:
            weight.sub_(0.02 * weight.grad.sign())
    model.zero_grad()
    return model


def in_training_mode(model: Any) -> Any:
    if model.is_gradient_checkpointing:  # which would then turn the cache off
        model.gradient_checkpointing_disable()
    return model.train()


def with_checkpointing(model: Any) -> Any:
    model.gradient_checkpointing_enable()
    return model.eval()


def after_checkpointing(model: Any) -> Any:
    model.gradient_checkpointing_enable()
    model.gradient_checkpointing_disable()
    return model


def with_attention_switched_back(model: Any) -> Any:
    own = attention_of(model)
    model.set_attn_implementation("sdpa" if own == "eager" else "eager")
    model(**few_tokens(model))
    model.set_attn_implementation(own)
    return model


def with_looped_experts(model: Any) -> Any:
    model.set_experts_implementation("eager")
    return model


def with_batched_experts(model: Any) -> Any:
    model.set_experts_implementation("batched_mm")
    return model


def copied(model: Any) -> Any:
    """Make a deep copy, and spoil the original, with which the copy must share nothing."""
    twin = copy.deepcopy(model)
    for tensor in [*model.parameters(), *model.buffers()]:
        tensor.zero_()
    return twin


def reloaded(model: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        options = loading_options(attention_of(model), model.dtype)
        return type(model).from_pretrained(folder, **options).to(model.device)


def reassigned(model: Any) -> Any:
    """Put new parameters of the same values in place of the old ones."""
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    model.tie_weights()
    return model


def cast_back(model: Any) -> Any:
    """Go to float64 and back. From half precision, the way back would round the buffers too."""
    return model.double().float() if model.dtype == torch.float32 else model


def laid_out_by_columns(model: Any) -> Any:
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = respelled(module.weight.data, "strided")
    return model


def grown(model: Any) -> Any:
    model.resize_token_embeddings(len(model.get_input_embeddings().weight) + 3)
    return model


def resized_back(model: Any) -> Any:
    size = len(model.get_input_embeddings().weight)
    grown(model).resize_token_embeddings(size)
    return model


def tied_again(model: Any) -> Any:
    model.tie_weights()
    return model


def newborn_twin(model: Any) -> Any:
    """An eager model with this one's config and weights, to which nothing has happened."""
    options = loading_options("eager", model.dtype)
    twin = type(model)._from_config(copy.deepcopy(model.config), **options)
    twin.load_state_dict(model.state_dict())
    return twin.to(model.device).eval()


def respelled(tensor: Any, spelling: str) -> Any:
    """The same values in another type, or laid out by columns."""
    if spelling == "strided":
        return tensor.transpose(0, 1).contiguous().transpose(0, 1)
    return tensor.to(getattr(torch, spelling.removesuffix("_mask")))
