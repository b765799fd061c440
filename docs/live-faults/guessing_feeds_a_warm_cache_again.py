# Written by tconform.
# Assisted decoding feeds a filled cache's tokens again.
# Trigger: assistant_model, with a cache that holds the start of the prompt.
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


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def mask_of(ids):
    return (ids != 0).long()


def feed(model, cache, start, stop, ids=IDS, **inputs):
    """Run some of the tokens on top of a cache."""
    parameters = inspect.signature(model.forward).parameters
    if "cache_position" in parameters:
        inputs["cache_position"] = torch.arange(start, stop)
    inputs = {"use_cache": True} | inputs
    return model(input_ids=ids[:, start:stop], past_key_values=cache, **inputs)


def filled_cache(model, length, ids=IDS):
    """A DynamicCache that holds the first tokens."""
    require(hasattr(transformers, "DynamicCache"))
    require(getattr(model, "_supports_cache_class", True) or hasattr(model, "_setup_cache"))
    cache = transformers.DynamicCache()
    return feed(model, cache, 0, length, ids).past_key_values if length else cache


def generate(model, ids=None, **settings):
    inputs = {} if ids is None else {"input_ids": ids, "attention_mask": mask_of(ids)}
    usual = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    wanted = {"output_scores": True, "return_dict_in_generate": True}
    return model.generate(**inputs | usual | wanted | settings)


def assert_decodes(model, ids=IDS, **settings):
    """The scores of `generate` are the logits of one pass over each row's real tokens."""
    output = generate(model, ids, **settings)
    steps = torch.stack(output.scores, 1)
    for row, tokens in enumerate(output.sequences):
        real = tokens[None, int((ids[row] == 0).sum()) :]
        count = len(tokens) - ids.shape[1]
        assert_same(steps[row, :count], logits(model, real)[0, -count - 1 : -1])


def draft(config, seed=1, **options):
    """With seed 0 it is the target's twin, and each of its guesses is accepted."""
    model = tiny(config, seed=seed, **options)
    model.generation_config.assistant_confidence_threshold = 0.0
    return {"assistant_model": model}


def guessing_feeds_a_warm_cache_again(config, cached=4, assists=True):
    model = tiny(config)
    cache = filled_cache(model, cached)
    assert_decodes(model, past_key_values=cache, **draft(config) if assists else {})


guessing_feeds_a_warm_cache_again(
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
