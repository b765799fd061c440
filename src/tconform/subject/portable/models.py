"""Build and call a model."""

import inspect
from typing import Any

import torch
import transformers

from tconform.reference.weights import seeded_weight


def new_config(family: str, **options: Any) -> Any:
    return transformers.AutoConfig.for_model(family, **options)


def loading_options(attention: str, dtype: Any) -> dict[str, Any]:
    """Say which attention and dtype are wanted, as this release spells it."""
    config = transformers.PretrainedConfig()
    options = {"dtype" if hasattr(config, "dtype") else "torch_dtype": dtype}
    if hasattr(config, "_attn_implementation"):
        options["attn_implementation"] = attention
    return options


def build_model(
    config: Any, seed: int, attention: str, dtype: Any, gains: Any = (), device: str = "cpu"
) -> Any:
    """A tiny random model whose weights are the same on every release."""
    options = loading_options(attention, dtype)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(seeded_weight(name, parameter.shape, seed, gains))
    return model.to(device).eval()


def cache_keyword(model: Any) -> str:
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def feed(model: Any, cache: Any, start: int | None = None, keyword: str = "", **inputs: Any) -> Any:
    """Run the model on top of a cache. Some releases must be told which slots to write."""
    if start is not None and "cache_position" in inspect.signature(model.forward).parameters:
        count = inputs.get("input_ids", inputs.get("inputs_embeds")).shape[1]
        inputs["cache_position"] = torch.arange(start, start + count, device=model.device)
    return model(**{keyword or cache_keyword(model): cache}, **inputs)


def last_logits(model: Any, keep: Any, **inputs: Any) -> Any:
    """Run the model for some positions' logits only."""
    known = inspect.signature(model.forward).parameters
    keyword = "logits_to_keep" if "logits_to_keep" in known else "num_logits_to_keep"
    return model(**{keyword: keep}, **inputs)


def four_d_mask(model: Any, visible: Any, width: int) -> Any:
    """A mask of who sees whom: additive, or of ones and zeros where that is still the custom."""
    visible = torch.nn.functional.pad(visible, (0, width - visible.shape[-1]))[:, None]
    flags = ("_supports_static_cache", "_can_compile_fullgraph")
    inverts_it_itself = not hasattr(model.base_model, "_update_causal_mask") and not any(
        getattr(model, flag, False) for flag in flags
    )
    if inverts_it_itself or hasattr(model, "_setup_cache"):
        return visible.to(model.dtype)
    return (~visible).to(model.dtype) * torch.finfo(model.dtype).min


def under_autocast(model: Any, dtype: Any, **inputs: Any) -> Any:
    with torch.autocast(model.device.type, dtype):
        return model(**inputs)


def watch(model: Any) -> list[int]:
    """A list that gains the number of tokens of each pass through the first layer."""
    lengths: list[int] = []
    module = next(module for name, module in model.named_modules() if name.endswith("q_proj"))
    module.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    return lengths


def training_step(model: Any, **inputs: Any) -> dict[str, Any]:
    """The loss, and each parameter's gradient, with the same dropout every time."""
    torch.manual_seed(0)
    model.train().zero_grad()
    with torch.enable_grad():
        if "inputs_embeds" in inputs:  # as ids, so that gradients reach the embeddings
            inputs["inputs_embeds"] = model.get_input_embeddings()(inputs["inputs_embeds"])
        loss = model(**inputs).loss
        loss.backward()
    return {"loss": loss.detach()} | {name: p.grad for name, p in model.named_parameters()}


def largest_gap(one: Any, other: Any) -> float:
    return float((one.float() - other.float()).abs().max())


def all_finite(tensor: Any) -> bool:
    return bool(tensor.isfinite().all())
