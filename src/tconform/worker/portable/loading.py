"""Load and save a model in any way, and say what came of it."""

import json
import pprint
import re
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from tconform.reference.weights import seeded_weight
from tconform.worker.portable.checkpoints import write_weights
from tconform.worker.portable.models import as_in_checkpoints


def stored_weights(shapes: Any, seed: int, dtype: str, copies: Any) -> dict[str, Any]:
    """Random weights. Each of `copies` has the values of another, and "mixed" has wider norms."""
    weights = {name: seeded_weight(copies.get(name, name), s, seed) for name, s in shapes.items()}
    if dtype.startswith("one "):  # the first, in the order of a dict and of a file
        firsts = {next(iter(weights)), min(weights)}
        return weights | {name: weights[name].to(getattr(torch, dtype[4:])) for name in firsts}
    if dtype == "mixed":
        return {name: w if w.dim() == 1 else w.bfloat16() for name, w in weights.items()}
    return {name: weight.to(getattr(torch, dtype)) for name, weight in weights.items()}


def write_files(folder: Path, weights: Any, form: str, variant: str, **documents: Any) -> None:
    folder.mkdir(exist_ok=True)
    write_weights(folder, weights, form, variant)
    for name, content in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def class_behind(auto_class: str, model_type: str) -> str:
    """Name the class that an auto class picks. One of a like name may be for another config."""
    task = re.sub("(?<=[a-z])(?=[A-Z])", "_", auto_class.removeprefix("Auto")).upper()
    classes = getattr(transformers, f"{task}_MAPPING")
    return str(classes[transformers.CONFIG_MAPPING[model_type]].__name__)


def load_as(name: str, source: Any, default_dtype: str = "float32", **options: Any) -> Any:
    """Load a model, with uninitialised memory set to NaN, and note what loading said and left."""
    torch.use_deterministic_algorithms(True)
    torch.set_default_dtype(getattr(torch, default_dtype))
    try:
        loader = getattr(transformers, name)
        model, info = loader.from_pretrained(source, output_loading_info=True, **options)
        model.noted = {kind: len(info[f"{kind}_keys"]) for kind in ("missing", "mismatched")}
        model.noted["default dtype"] = str(torch.get_default_dtype())
        return model
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_default_dtype(torch.float32)


def origin_of(weight: Any, stored: dict[str, Any], config: Any) -> str:
    """Name the stored tensor that a weight equals, or else say how it was initialised."""
    if weight.is_meta:
        return "meta"
    for name, tensor in stored.items():
        if tensor.shape == weight.shape and torch.allclose(
            tensor.float(), weight.float(), 0.01, 1e-4
        ):
            return name
    if (weight == (first := weight.flatten()[0])).all():
        return f"all {float(first)}"
    wanted = getattr(config, "init_std", None) or config.initializer_range
    fits = 0.1 < float(weight.float().square().mean().sqrt()) / wanted < 4
    zeros = int((weight == 0).all(-1).sum())
    return f"random, of {'the' if fits else 'another'} scale, with {zeros} rows of zeros"


def facts_of(model: Any, stored: dict[str, Any], ids: Any) -> dict[str, Any]:
    """What a user would see of a model that was just loaded. This leaves it in float32."""
    config, head = model.config, model.get_output_embeddings()
    weights = as_in_checkpoints(model.state_dict())
    origins = {name: origin_of(weight, stored, config) for name, weight in weights.items()}
    keys = ["vocab_size", "use_cache", "tie_word_embeddings", "num_labels", "id2label", "own_key"]
    keys += ["pad_token_id", "eos_token_id", "output_hidden_states", "torch_dtype"]
    settings = ("max_new_tokens", "eos_token_id", "pad_token_id", "own_key")
    generation = getattr(model, "generation_config", None) if head else None
    facts = {
        "class": type(model).__name__,
        "report": model.noted,
        "dtypes of the weights": sorted({str(weight.dtype) for weight in weights.values()}),
        "dtypes of the buffers": sorted({str(buffer.dtype) for buffer in model.buffers()}),
        "modes": [
            model.training,
            all(w.requires_grad for w in model.parameters()),
            model.is_gradient_checkpointing,
        ],
        "tied": bool(head) and head.weight is model.get_input_embeddings().weight,
        "weights not as stored": {
            n: o for n, o in origins.items() if not o.endswith(n.split(".", 1)[1])
        },
        "config": pprint.pformat({key: getattr(config, key, None) for key in keys}),
        "settings": {key: getattr(generation, key, None) for key in settings},
        "unusual settings": [
            getattr(generation, "do_sample", None) is True,
            getattr(generation, "temperature", None) == 0.5,
            getattr(generation, "max_length", None) in (6, 7),
            getattr(generation, "use_cache", None) is False,
        ],
        "dtype of the output": model(ids.cpu())[0].dtype,
    }
    is_random = any(origin.startswith("random") for origin in origins.values())
    return facts | {"output": None if is_random else model.float()(ids.cpu())[0]}


def saved_in(folder: str, model: Any, **options: Any) -> dict[str, Any]:
    model.save_pretrained(folder, **options)
    files = sorted(Path(folder).iterdir())
    shards = [safetensors.torch.load_file(file) for file in files if file.suffix == ".safetensors"]
    config = json.loads(Path(folder, "config.json").read_text())
    return {
        "files": [file.name for file in files],
        "weights": sorted(f"{name} {w.dtype}" for shard in shards for name, w in shard.items()),
        "config": [config.get("dtype") or config.get("torch_dtype"), config.get("architectures")],
    }


def new_path() -> Any:
    folder: Any = tempfile.TemporaryDirectory()
    folder.path = Path(folder.name)
    return folder


def untie(model: Any) -> None:
    if head := model.get_output_embeddings():
        head.weight = torch.nn.Parameter(head.weight.flip(0))


def in_one_buffer(model: Any) -> None:
    """Make the weights views of one tensor, as some training libraries do."""
    weights = list(model.parameters())
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(weights), weights)
