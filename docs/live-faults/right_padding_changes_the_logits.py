# Written by tconform.
# Right padding changes Kolibri's logits.
# Trigger: right padding.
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


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_dtype=False)


def logits(model, ids=IDS, **inputs):
    """Those of one pass with no cache."""
    return model(input_ids=ids, use_cache=False, **inputs).logits


def mask_of(ids):
    return (ids != 0).long()


def right_padding_changes_the_logits(config, padding=2):
    model, ids = tiny(config), torch.nn.functional.pad(IDS, (0, padding))
    assert_same(logits(model, ids, attention_mask=mask_of(ids))[:, :8], logits(model))


right_padding_changes_the_logits(
    {
        "model_type": "kolibri1_1",
        "vocab_size": 64,
        "hidden_size": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 1,
        "max_position_embeddings": 64,
        "sliding_window": 5,
        "moe_intermediate_size": 48,
        "num_experts_per_tok": 2,
        "num_experts": 4,
        "head_dim": 16,
        "shared_expert_intermediate_size": 48,
        "index_topk": 4,
        "index_num_heads": 32,
        "mlp_only_intermediate_size": 48,
        "num_hidden_layers": 4,
        "layer_types": [
            "sliding_attention",
            "indexed_attention",
            "sliding_attention",
            "indexed_attention",
        ],
        "mlp_only_layers": [0],
        "index_pool_size": 8,
        "index_compression": 2,
        "index_num_local_tokens": 2,
        "index_num_sink_tokens": 1,
    }
)
