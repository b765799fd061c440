# Written by tconform.
# Resizing Moshi's embeddings to their own size adds a token to its vocabulary.
# Trigger: resize_token_embeddings with the present number of embeddings.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import zlib

import torch
import transformers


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


def resizing_to_the_same_size_adds_a_token(config):
    model = tiny(config)
    before = model.config.vocab_size
    model.resize_token_embeddings(model.get_input_embeddings().num_embeddings)
    assert model.config.vocab_size == before


resizing_to_the_same_size_adds_a_token(
    {
        "model_type": "moshi",
        "vocab_size": 64,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "max_position_embeddings": 64,
        "sliding_window": 5,
        "ffn_dim": 48,
        "audio_encoder_config": {
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "max_position_embeddings": 64,
            "sliding_window": 5,
            "num_hidden_layers": 2,
            "model_type": "mimi",
        },
        "depth_decoder_config": {
            "vocab_size": 64,
            "hidden_size": 32,
            "num_attention_heads": 4,
            "audio_vocab_size": 64,
            "max_position_embeddings": 64,
            "sliding_window": 5,
            "ffn_dim": 48,
            "num_hidden_layers": 2,
            "model_type": "moshi_depth",
        },
        "num_hidden_layers": 2,
    }
)
