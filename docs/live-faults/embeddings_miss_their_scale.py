# Written by tconform.
# MVP leaves scale_embedding out when it is given embeddings.
# Trigger: inputs_embeds from get_input_embeddings(), with scale_embedding=True.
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


def assert_takes_embeddings(model):
    embeddings = model.get_input_embeddings()(IDS)
    assert_same(logits(model, None, inputs_embeds=embeddings), logits(model))


def embeddings_miss_their_scale(config, scales=True):
    assert_takes_embeddings(tiny(config, scale_embedding=scales))


embeddings_miss_their_scale(
    {
        "model_type": "mvp",
        "vocab_size": 64,
        "max_position_embeddings": 64,
        "encoder_ffn_dim": 48,
        "encoder_attention_heads": 4,
        "decoder_ffn_dim": 48,
        "decoder_attention_heads": 4,
        "d_model": 32,
        "dropout": 0.0,
        "pad_token_id": 0,
        "bos_token_id": 63,
        "eos_token_id": 62,
        "decoder_start_token_id": 61,
        "encoder_layers": 2,
        "decoder_layers": 2,
    }
)
