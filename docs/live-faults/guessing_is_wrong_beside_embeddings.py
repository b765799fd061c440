# Written by tconform.
# Assisted decoding gives wrong scores when it is given inputs_embeds beside input_ids.
# Trigger: assistant_model with both inputs_embeds and input_ids.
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


def embedded(model, ids):
    return {"inputs_embeds": model.get_input_embeddings()(ids), "attention_mask": mask_of(ids)}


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


def draft(config, seed=1, **options):
    """With seed 0 it is the target's twin, and each of its guesses is accepted."""
    model = tiny(config, seed=seed, **options)
    model.generation_config.assistant_confidence_threshold = 0.0
    return {"assistant_model": model}


def guessing_is_wrong_beside_embeddings(config, embeds=True):
    model = tiny(config)
    assert_decodes(model, IDS, **embedded(model, IDS) if embeds else {}, **draft(config))


guessing_is_wrong_beside_embeddings(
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
