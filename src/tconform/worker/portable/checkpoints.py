"""Write and read checkpoints without transformers, and load them with it."""

import json
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from tconform.models.reading import flat_config
from tconform.reference.weights import seeded_weight
from tconform.worker.portable.models import loading_options


def new_folder() -> Any:
    return tempfile.TemporaryDirectory()


def write_checkpoint(
    folder: str, config: Any, shapes: Any, seed: int, gains: Any, files: str = "", strip: str = ""
) -> None:
    """Save random weights of these shapes, without the prefix `strip` in their names."""
    Path(folder, "config.json").write_text(json.dumps(config))
    weights = {
        name.removeprefix(strip): seeded_weight(name, shape, seed, gains)
        for name, shape in shapes.items()
    }
    write_weights(folder, weights, files)


def write_weights(folder: Any, weights: Any, files: str, variant: str = "") -> None:
    stem, kind = ("pytorch_model", "bin") if "pickle" in files else ("model", "safetensors")
    mark = f".{variant}" * bool(variant)
    homes = dict.fromkeys(weights, f"{stem}{mark}.{kind}")
    if "sharded" in files:
        homes = {
            name: f"{stem}{mark}-0000{n % 2 + 1}-of-00002.{kind}" for n, name in enumerate(homes)
        }
        index = {"metadata": {}, "weight_map": homes}
        Path(folder, f"{stem}.{kind}.index{mark}.json").write_text(json.dumps(index))
    for home in set(homes.values()):
        shard = {name: weight for name, weight in weights.items() if homes[name] == home}
        if kind == "bin":
            torch.save(shard, Path(folder, home))
        else:
            safetensors.torch.save_file(shard, Path(folder, home), metadata={"format": "pt"})


def load_model(
    folder: str, attention: str, dtype: Any, device: str = "cpu", **overrides: Any
) -> Any:
    """Load with `from_pretrained`. Memory that it leaves uninitialised is NaN, so it shows."""
    options = loading_options(attention, dtype) | overrides
    torch.use_deterministic_algorithms(True)
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **options).to(device)
    finally:
        torch.use_deterministic_algorithms(False)


def edit_config(folder: str, **options: Any) -> None:
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


def changed_by_saving(config: Any, keys: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        loaded = transformers.AutoConfig.from_pretrained(folder)
    values = {key: [getattr(one, key, None) for one in (config, loaded)] for key in keys}
    return {key: pair for key, pair in values.items() if pair[0] != pair[1]}


def saved_config(folder: str) -> dict[str, Any]:
    return flat_config(json.loads(Path(folder, "config.json").read_text()))


def saved_weights(folder: str) -> dict[str, Any]:
    """The weights in a checkpoint's files, found through its index if it has one."""
    index = Path(folder, "model.safetensors.index.json")
    if not index.exists():
        return dict(safetensors.torch.load_file(Path(folder, "model.safetensors")))
    homes = json.loads(index.read_text())["weight_map"]
    shards = {home: safetensors.torch.load_file(Path(folder, home)) for home in set(homes.values())}
    return {name: shards[home][name] for name, home in homes.items()}


def model_of_config(text: str) -> Any:
    """The text model that a config.json describes, at its full size but with no weights."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(text)
        config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(getattr(config, "text_config", config))
