# Written by tconform.
# Under reentrant checkpointing, the balancing loss gives the routers no gradient.
# Trigger: output_router_logits=True, and gradient checkpointing with use_reentrant=True.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import zlib
from unittest import SkipTest

import torch
import transformers

IDS = torch.tensor([[5, 9, 3, 14, 7, 11, 4, 12]])


def require(condition):
    if not condition:
        raise SkipTest("this release or model lacks what the fault needs")


def tiny(config, attention="eager", seed=0, dtype=torch.float32, **options):
    """A model whose random weights are large enough for every part to matter."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(config | options))
    return built(config, attention, seed, dtype)


def built(config, attention="eager", seed=0, dtype=torch.float32):
    asked = {"attn_implementation": attention} if hasattr(config, "_attn_implementation") else {}
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, torch_dtype=dtype, **asked)
    learnt = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    model.requires_grad_(False)
    for name, weight in learnt:
        random = torch.Generator().manual_seed(seed + zlib.crc32(name.encode()))
        noise = torch.randn(weight.shape, generator=random)
        is_matrix = noise.squeeze().dim() > 1
        weight.copy_(noise / noise.shape[-1] ** 0.5 if is_matrix else weight + noise / 4)
    return model.eval()


def has_option(config, name):
    return hasattr(transformers.AutoConfig.for_model(**copy.deepcopy(config)), name)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def gradients(model, **inputs):
    model.train().zero_grad()
    model(input_ids=IDS, labels=IDS, **inputs).loss.backward()
    grads = ((name, weight.grad) for name, weight in model.named_parameters())
    return {name: grad.clone() for name, grad in grads if grad is not None}


def with_options(config, **options):
    """Set those of the options that the architecture has, in the part of it that reads text."""
    text = config.get("text_config", config)
    known = {name: value for name, value in options.items() if has_option(text, name)}
    require(known)
    return config | ({"text_config": text | known} if "text_config" in config else known)


def balancing_loss_has_no_gradient(config, reentrant=True):
    config = with_options(config, output_router_logits=True, router_aux_loss_coef=1.0)
    require(config.get("text_config", config).get("output_router_logits"))
    assert_checkpointing_changes_nothing(tiny(config), reentrant)


def assert_checkpointing_changes_nothing(model, reentrant):
    require(model.supports_gradient_checkpointing)
    expected = gradients(model.requires_grad_(), use_cache=False)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(gradients(model, use_cache=False), expected)


balancing_loss_has_no_gradient(
    {
        "model_type": "mixtral",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "num_local_experts": 3,
    }
)
