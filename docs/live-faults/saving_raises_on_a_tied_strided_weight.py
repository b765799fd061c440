# Written by tconform.
# Saving a model raises if a tied weight is not contiguous.
# Trigger: save_pretrained with tied embeddings that are not contiguous.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import tempfile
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


def lay_out_by_columns(weight):
    weight.data = weight.data.T.contiguous().T


def saving_raises_on_a_tied_strided_weight(config, is_contiguous=False):
    model = tiny(config, tie_word_embeddings=True)
    if not is_contiguous:
        lay_out_by_columns(model.get_input_embeddings().weight)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)


saving_raises_on_a_tied_strided_weight(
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
