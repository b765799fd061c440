# Written by tconform.
# Chunked prefill raises when it is given inputs_embeds alone.
# Trigger: prefill_chunk_size with inputs_embeds, and no input_ids.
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


def require_setting(name):
    require(hasattr(transformers.GenerationConfig(), name))


def mask_of(ids):
    return (ids != 0).long()


def embedded(model, ids):
    return {"inputs_embeds": model.get_input_embeddings()(ids), "attention_mask": mask_of(ids)}


def generate(model, ids=None, **settings):
    inputs = {} if ids is None else {"input_ids": ids, "attention_mask": mask_of(ids)}
    usual = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    wanted = {"output_scores": True, "return_dict_in_generate": True}
    return model.generate(**inputs | usual | wanted | settings)


def chunking(config):
    require_setting("prefill_chunk_size")
    return tiny(config)


def chunks_raise_on_embeddings(config, chunk=3):
    model = chunking(config)
    generate(model, **embedded(model, IDS), prefill_chunk_size=chunk or None)


chunks_raise_on_embeddings(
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
