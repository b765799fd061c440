# Written by tconform.
# With is_moe, Doge's backward pass raises on a tensor that was changed in place.
# Trigger: training with is_moe=True and norm_topk_prob=True.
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


def gradients(model, **inputs):
    model.train().zero_grad()
    model(input_ids=IDS, labels=IDS, **inputs).loss.backward()
    grads = ((name, weight.grad) for name, weight in model.named_parameters())
    return {name: grad.clone() for name, grad in grads if grad is not None}


def backward_pass_raises_with_experts(config, normalises=True):
    gradients(tiny(config, is_moe=True, norm_topk_prob=normalises).requires_grad_())


backward_pass_raises_with_experts(
    {
        "model_type": "doge",
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 48,
        "max_position_embeddings": 64,
        "num_attention_heads": 4,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "num_hidden_layers": 2,
        "keep_window_size": 64,
    }
)
