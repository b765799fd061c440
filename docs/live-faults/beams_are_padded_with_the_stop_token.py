# Written by tconform.
# Beam search pads with the stop token when pad_token_id is 0.
# Trigger: num_beams with pad_token_id=0, and rows that end at different lengths.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import zlib

import torch
import transformers

STOP = 63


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


def following(successors):
    """A `prefix_allowed_tokens_fn` that lets each token be followed by the given ones alone."""
    return lambda _, so_far: successors.get(int(so_far[-1]), [STOP])


TWO_ROWS = torch.tensor([[5, 9, 3], [14, 7, 11]])


def ended_beams(config, **settings):
    """Search two rows. The first stops after two new tokens, and the second after three."""
    successors = {3: [20, 21, 22, 23], 11: [30, 31, 32, 33]}
    successors |= {token: [40, 41] for token in successors[11]}
    search = {"num_beams": 2, "max_new_tokens": 6, "early_stopping": True, "eos_token_id": STOP}
    allowed = following(successors)
    output = generate(tiny(config), TWO_ROWS, prefix_allowed_tokens_fn=allowed, **search | settings)
    return output.sequences[:, 3:]


def beams_are_padded_with_the_stop_token(config, pad=0):
    assert ended_beams(config, pad_token_id=pad)[0, 2] == pad


beams_are_padded_with_the_stop_token(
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
