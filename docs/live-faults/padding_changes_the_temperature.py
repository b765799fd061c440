# Written by tconform.
# Llama 4 tunes its attention's temperature by slot, so left padding changes its logits.
# Trigger: left padding with attn_temperature_tuning, once the padded length reaches floor_scale.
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


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def left_padded(ids, count):
    return torch.nn.functional.pad(ids, (count, 0))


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


def with_options(config, **options):
    """Set those of the options that the architecture has, in the part of it that reads text."""
    text = config.get("text_config", config)
    known = {name: value for name, value in options.items() if has_option(text, name)}
    require(known)
    return config | ({"text_config": text | known} if "text_config" in config else known)


def padding_changes_the_temperature(config, tunes=True):
    tuning = {"attn_temperature_tuning": tunes, "floor_scale": 3, "attn_scale": 1.0}
    config = with_options(config, **tuning, attention_chunk_size=64)
    assert_decodes(tiny(config), left_padded(IDS, 3))


padding_changes_the_temperature(
    {
        "model_type": "llama4",
        "vision_config": {
            "hidden_size": 32,
            "num_attention_heads": 4,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "model_type": "llama4_vision_model",
        },
        "text_config": {
            "vocab_size": 64,
            "hidden_size": 32,
            "intermediate_size": 48,
            "intermediate_size_mlp": 48,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "max_position_embeddings": 64,
            "bos_token_id": 63,
            "eos_token_id": 62,
            "num_experts_per_tok": 2,
            "num_local_experts": 4,
            "attention_chunk_size": 4,
            "floor_scale": 4,
            "num_hidden_layers": 4,
            "no_rope_layers": [1, 0, 1, 0],
            "layer_types": [
                "chunked_attention",
                "full_attention",
                "chunked_attention",
                "full_attention",
            ],
            "model_type": "llama4_text",
        },
        "boi_token_index": 63,
        "eoi_token_index": 62,
        "image_token_index": 61,
    }
)
