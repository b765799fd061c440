# Written by tconform.
# Prompt lookup raises as it crops a hybrid cache.
# Trigger: prompt_lookup_num_tokens.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import zlib

import torch
import transformers

IDS = torch.tensor([[5, 9, 3, 14, 7, 11, 4, 12]])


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


def lookup_raises_as_it_crops(config):
    generate(tiny(config), IDS.repeat(1, 2)[:, :10], prompt_lookup_num_tokens=3, max_new_tokens=5)


lookup_raises_as_it_crops(
    {
        "model_type": "zamba",
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "max_position_embeddings": 64,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "mamba_d_state": 8,
        "num_hidden_layers": 4,
        "layers_block_type": ["linear_attention", "hybrid", "linear_attention", "hybrid"],
        "use_mamba_kernels": False,
    }
)
