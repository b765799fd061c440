# Written by tconform.
# Resuming in Trainer does not restore the experts.
# Trigger: resume_from_checkpoint for a mixture of experts.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import copy
import tempfile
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


def trained(model, folder, resume=None, length=3, **arguments):
    """Train on a long row and a short one."""
    short = IDS[0].masked_fill(torch.arange(8) >= length, -100)
    rows = [{"input_ids": IDS[0], "labels": labels} for labels in (IDS[0], short)]
    plain = {"optim": "sgd", "max_grad_norm": 0.0, "report_to": [], "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, **plain, **arguments)
    trainer = transformers.Trainer(model.requires_grad_(), arguments, train_dataset=rows)
    trainer.train(resume_from_checkpoint=resume)
    return logits(model.eval()).detach()


def resuming_loses_the_experts(config, loads_first=False):
    with tempfile.TemporaryDirectory() as folder:
        saved = trained(tiny(config), folder, max_steps=1, save_steps=1, learning_rate=0.0)
        checkpoint, model = f"{folder}/checkpoint-1", tiny(config, seed=1)
        model = type(model).from_pretrained(checkpoint) if loads_first else model
        assert_same(trained(model, folder, checkpoint, max_steps=2, learning_rate=0.0), saved)


resuming_loses_the_experts(
    {
        "model_type": "mixtral",
        "vocab_size": 64,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 63,
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "num_local_experts": 3,
    }
)
