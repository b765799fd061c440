# Written by tconform.
# With a window of one token, decoding sees earlier tokens.
# Trigger: sliding_window=1 with the default cache.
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


def windowed(config, window, **options):
    """A model whose first layer has a sliding window."""
    require(has_option(config, "sliding_window"))
    switches = {"sliding_window": window, "use_sliding_window": True, "max_window_layers": 0}
    return tiny(config, **switches | options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def mask_of(ids):
    return (ids != 0).long()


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


def window_of_one_keeps_every_token(config, window=1):
    assert_decodes(windowed(config, window))


window_of_one_keeps_every_token(
    {
        "model_type": "mistral",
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
