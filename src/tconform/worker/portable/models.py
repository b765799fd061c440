"""Build and call a model."""

import copy
import functools
import inspect
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tconform.reference.weights import seeded_weight


def new_config(family: str, **options: Any) -> Any:
    return transformers.AutoConfig.for_model(family, **options)


def config_from_file(config: dict[str, Any]) -> Any:
    return copy.deepcopy(parsed_config(json.dumps(config)))


@functools.lru_cache(maxsize=16)
def parsed_config(text: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(text)
        return transformers.AutoConfig.from_pretrained(folder)


def as_in_checkpoints(tensors: Any) -> dict[str, Any]:
    """Name the tensors as a checkpoint does. From 5.0, a model keeps its experts stacked."""
    named = {}
    for name, tensor in dict(tensors).items():
        layer, stacked, part = name.partition(".mlp.experts.")
        if not stacked:
            named[name.replace(".mlp.gate.", ".block_sparse_moe.gate.")] = tensor
        for number, expert in enumerate(tensor if stacked else []):
            gate, up = expert.chunk(2)
            pieces = [("w1", gate), ("w3", up)] if "gate" in part else [("w2", expert)]
            named |= {f"{layer}.block_sparse_moe.experts.{number}.{w}.weight": x for w, x in pieces}
    return named


def weights_of(model: Any) -> dict[str, Any]:
    return as_in_checkpoints(model.state_dict())


@functools.cache
def loading_options(attention: str, dtype: Any) -> dict[str, Any]:
    """Say which attention and dtype are wanted, as this release spells it."""
    config = transformers.PretrainedConfig()
    options = {"dtype" if hasattr(config, "dtype") else "torch_dtype": dtype}
    if attention != "default" and hasattr(config, "_attn_implementation"):
        options["attn_implementation"] = attention
    return options


def build_model(
    config: Any, seed: int, attention: str, dtype: Any, gains: Any = (), device: str = "cpu"
) -> Any:
    """A tiny random model whose weights are the same on every release."""
    options = loading_options(attention, dtype)
    model = transformers.AutoModelForCausalLM.from_config(config, **options)
    for name, parameter in as_in_checkpoints(model.named_parameters()).items():
        parameter.data.copy_(seeded_weight(name, parameter.shape, seed, gains))
    return model.eval() if device == "cpu" else model.to(device).eval()


def causal_lm(model: Any) -> Any:
    """The model itself, inside whatever wraps it."""
    return next((m for m in model.modules() if "lm_head" in dict(m.named_children())), model)


def accepts(model: Any, argument: str) -> bool:
    return argument in inspect.signature(causal_lm(model).forward).parameters


def cache_keyword(model: Any) -> str:
    return "cache" if accepts(model, "cache") else "past_key_values"


def feed(model: Any, cache: Any, start: int | None = None, keyword: str = "", **inputs: Any) -> Any:
    """Run the model on top of a cache. Some releases must be told which slots to write."""
    if start is not None and accepts(model, "cache_position"):
        count = inputs["input_ids" if "input_ids" in inputs else "inputs_embeds"].shape[1]
        inputs["cache_position"] = torch.arange(start, start + count, device=model.device)
    return model(**{keyword or cache_keyword(model): cache}, **inputs)


def last_logits(model: Any, keep: Any, **inputs: Any) -> Any:
    """Run the model for some positions' logits only."""
    keyword = "logits_to_keep" if accepts(model, "logits_to_keep") else "num_logits_to_keep"
    return model(**{keyword: keep}, **inputs)


def four_d_mask(model: Any, visible: Any, width: int, additive: bool = True) -> Any:
    """A mask of who sees whom: additive, or of ones and zeros as older releases take it."""
    visible = torch.nn.functional.pad(visible, (0, width - visible.shape[-1]))[:, None]
    if not additive:
        return visible.to(model.dtype)
    return (~visible).to(model.dtype) * torch.finfo(model.dtype).min


def under_autocast(model: Any, dtype: Any, **inputs: Any) -> Any:
    with torch.autocast(model.device.type, dtype):
        return model(**inputs)


def watch(model: Any) -> list[int]:
    """A list that gains the number of tokens of each pass through the first layer."""
    lengths: list[int] = []
    module = next(
        module for name, module in model.named_modules() if name.endswith(("q_proj", "qkv_proj"))
    )
    module.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    return lengths


def freeze_embeddings(model: Any) -> None:
    for name, parameter in model.named_parameters():
        parameter.requires_grad &= "embed" not in name


def training_step(model: Any, **inputs: Any) -> dict[str, Any]:
    """The loss, and each parameter's gradient, with the same dropout every time."""
    torch.manual_seed(0)
    model.train().zero_grad()
    with torch.enable_grad():
        if "inputs_embeds" in inputs:  # as ids, so that gradients reach the embeddings
            inputs["inputs_embeds"] = model.get_input_embeddings()(inputs["inputs_embeds"])
        loss = model(**inputs).loss
        loss.backward()
    # An expert that no token chose may have no gradient at all.
    gradients = {
        name: torch.zeros_like(p) if p.grad is None and "experts" in name else p.grad
        for name, p in model.named_parameters()
    }
    return {"loss": loss.detach()} | as_in_checkpoints(gradients)


def replica_of(model: Any) -> Any:
    """A copy as DataParallel makes one for each GPU: its weights are tensors, not parameters."""
    replicas = {module: module._replicate_for_data_parallel() for module in model.modules()}
    for module, replica in replicas.items():
        replica._modules = {name: replicas.get(child) for name, child in module._modules.items()}
        replica._former_parameters = {}
        for name, parameter in module._parameters.items():
            if parameter is None:
                replica._parameters[name] = None
            else:
                replica._former_parameters[name] = parameter.detach().clone()
                setattr(replica, name, replica._former_parameters[name])
    return replicas[model]


def largest_gap(one: Any, other: Any) -> float:
    return float((one.float() - other.float()).abs().max())


def all_finite(tensor: Any) -> bool:
    return bool(tensor.isfinite().all())
