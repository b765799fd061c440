# Written by tconform.
# Prompt lookup feeds a filled static cache's tokens again, and overflows it.
# Trigger: prompt_lookup_num_tokens, with a StaticCache that holds the start of the prompt.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import inspect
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


def require_setting(name):
    require(hasattr(transformers.GenerationConfig(), name))


def mask_of(ids):
    return (ids != 0).long()


def feed(model, cache, start, stop, ids=IDS, **inputs):
    """Run some of the tokens on top of a cache."""
    parameters = inspect.signature(model.forward).parameters
    if "cache_position" in parameters:
        inputs["cache_position"] = torch.arange(start, stop)
    inputs = {"use_cache": True} | inputs
    return model(input_ids=ids[:, start:stop], past_key_values=cache, **inputs)


def generate(model, ids=None, **settings):
    inputs = {} if ids is None else {"input_ids": ids, "attention_mask": mask_of(ids)}
    usual = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    wanted = {"output_scores": True, "return_dict_in_generate": True}
    return model.generate(**inputs | usual | wanted | settings)


REPEATING = torch.tensor([[5, 9, 3, 14, 7, 5, 9]])


def lookup():
    require_setting("prompt_lookup_num_tokens")
    return {"prompt_lookup_num_tokens": 3}


def guessing_overflows_a_warm_static_cache(config, cached=6):
    model, guesses = tiny(config), lookup()
    require(hasattr(getattr(transformers, "StaticLayer", None), "crop"))
    cache = transformers.StaticCache(config=model.config, max_cache_len=13)
    if cached:
        feed(model, cache, 0, cached, REPEATING)
    generate(model, REPEATING, past_key_values=cache, **guesses)


guessing_overflows_a_warm_static_cache(
    {
        "model_type": "llama",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
    }
)
