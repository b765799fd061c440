# Written by tconform.
# Saving a tokenizer loses a padding_side that was set after loading.
# Trigger: tokenizer.padding_side = ..., and then save_pretrained, where the files did not state it.
# Seen in transformers 5.27.1, with torch 2.13.0+cpu.
import json
import tempfile
from pathlib import Path

import tokenizers
import transformers


def byte_level_tokenizer(folder, declared_as):
    """Save a tokenizer that has one token for each byte, and return it."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: number for number, token in enumerate(["<s>", "</s>", "<unk>", *alphabet])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(f"{folder}/tokenizer.json")
    settings = {"tokenizer_class": declared_as, "pad_token": "<s>"}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def saved_tokenizer_loses_an_option(_config, at_loading=False):
    load = transformers.PreTrainedTokenizerFast.from_pretrained
    with tempfile.TemporaryDirectory() as folder:
        byte_level_tokenizer(folder, "PreTrainedTokenizerFast")
        tokenizer = load(folder, **{"padding_side": "left"} if at_loading else {})
        tokenizer.padding_side = "left"
        tokenizer.save_pretrained(folder)
        assert load(folder).padding_side == "left"


saved_tokenizer_loses_an_option(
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
