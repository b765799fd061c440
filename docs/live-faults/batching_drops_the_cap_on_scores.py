# Written by tconform.
# Continuous batching leaves out Gemma 2's cap on attention scores.
# Trigger: generate_batch with attn_logit_softcapping.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import dataclasses
import zlib
from unittest import SkipTest

import torch
import transformers

IDS = torch.tensor([[5, 9, 3, 14, 7, 11, 4, 12]])


STOP = 63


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


def mask_of(ids):
    return (ids != 0).long()


def generate(model, ids=None, **settings):
    inputs = {} if ids is None else {"input_ids": ids, "attention_mask": mask_of(ids)}
    usual = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    wanted = {"output_scores": True, "return_dict_in_generate": True}
    return model.generate(**inputs | usual | wanted | settings)


def served(model, **settings):
    """The answer of continuous batching to one request."""
    require(hasattr(transformers, "ContinuousBatchingConfig"))
    known = {field.name for field in dataclasses.fields(transformers.ContinuousBatchingConfig)}
    page = {"page_size" if "page_size" in known else "block_size": 4}
    small = transformers.ContinuousBatchingConfig(**page, num_blocks=16, max_batch_tokens=16)
    settings = transformers.GenerationConfig(max_new_tokens=6, do_sample=False, **settings)
    outputs = model.generate_batch(IDS.tolist(), settings, small, progress_bar=False)
    answers = [output for output in outputs.values() if not output.error]
    if not answers:
        raise RuntimeError("the request was not answered")
    return answers[0].generated_tokens


def batching_drops_the_cap_on_scores(config, cap=0.01):
    model = tiny(
        config, attn_logit_softcapping=cap, query_pre_attn_scalar=1, tie_word_embeddings=False
    )
    expected = generate(model, IDS, max_new_tokens=6).sequences[0, 8:].tolist()
    assert served(model, eos_token_id=STOP) == expected


batching_drops_the_cap_on_scores(
    {
        "model_type": "gemma2",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "head_dim": 8,
    }
)
