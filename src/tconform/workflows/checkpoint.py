"""The user's own checkpoint and prompts: find them, and see how much of the model fits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tconform.models import own_config
from tconform.results.behaviour import Prompt
from tconform.support.errors import Unusable
from tconform.support.files import read_text
from tconform.support.paths import FIXTURES, user_path
from tconform.workflows.options import RunOptions

MOST_PROMPTS = 200
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
# Two builds run at once, each with the model in float32 and a copy whose weights are moved.
BYTES_A_WEIGHT = 2 * 2 * 4 * 1.25
DEPTHS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: dict[str, Any]
    prompts: list[Prompt]
    layers: tuple[int, int] | None  # how many are run, and of how many; None for all
    why_no_tiny_model: str | None = None

    @property
    def stock_config(self) -> dict[str, Any]:
        return {key: value for key, value in self.config.items() if key != "auto_map"}


def checkpoint_for(options: RunOptions) -> Checkpoint | None:
    if not (name := options.model):
        if options.prompts or options.trusts_remote_code or options.memory:
            raise Unusable("--prompts, --trust-remote-code and --memory go with --model")
        return None
    if options.config or options.plugin:
        raise Unusable("--model goes with neither --config nor --plugin")
    prompts = read_prompts(options.prompts or FIXTURES / "prompts.jsonl")
    folder = _downloaded(name, options) if own_config.is_a_hub_id(name) else user_path(name)
    if not folder.is_dir():
        raise Unusable(
            f"there is no folder {folder}; --model takes a checkpoint's folder or a Hub id"
        )
    config = own_config.fetch(str(folder.absolute()))
    runs_own_code = options.trusts_remote_code and "auto_map" in config
    return Checkpoint(
        name,
        folder.absolute(),
        config,
        prompts,
        _layers_that_fit(folder, config, options.memory),
        "it runs its own code" if runs_own_code else None,
    )


def read_prompts(file: Path) -> list[Prompt]:
    """Read a prompt from each line that is not blank: as it is, or as JSON in a .jsonl file."""
    lines = [
        (n, line) for n, line in enumerate(read_text(file).split("\n"), start=1) if line.strip()
    ]
    if not 0 < len(lines) <= MOST_PROMPTS:
        raise Unusable(f"{file} has {len(lines)} prompts; give it 1 to {MOST_PROMPTS}")
    if file.suffix.lower() not in {".jsonl", ".ndjson", ".json"}:
        return [line for _, line in lines]
    return [_parsed(line, f"{file}, line {number}") for number, line in lines]


def _parsed(line: str, place: str) -> Prompt:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as problem:
        raise Unusable(f"{place} is not JSON: {problem}") from None
    if isinstance(value, dict):
        value = next((value[key] for key in ("messages", "prompt", "text") if key in value), None)
    is_a_chat = isinstance(value, list) and all(isinstance(m, dict) and "role" in m for m in value)
    if not (value and (is_a_chat or isinstance(value, str))):
        raise Unusable(f"{place} is neither a text nor a list of messages that each have a role")
    prompt: Prompt = value
    return prompt


def _downloaded(name: str, options: RunOptions) -> Path:
    """Fetch one revision into the Hub's own cache, with the weights in one format only."""
    from huggingface_hub import snapshot_download

    wanted = [*SMALL_FILES, "*.safetensors", *["*.py"] * options.trusts_remote_code]
    elsewhere = ["onnx/*", "original/*", "runs/*", "coreml/*", "openvino/*", "consolidated*"]
    try:
        folder = Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=elsewhere))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(name, revision=folder.name, allow_patterns="pytorch_model*.bin")
    except Exception as problem:  # noqa: BLE001 - it raises its HTTP library's errors too
        raise Unusable(
            f"{name} is no folder, and the Hub says: {' '.join(str(problem).split())}"
        ) from None
    return folder


def _layers_that_fit(
    folder: Path, config: dict[str, Any], gib: float | None
) -> tuple[int, int] | None:
    files = [*folder.glob("*.safetensors")] or [*folder.glob("pytorch_model*.bin")]
    text = nested if isinstance(nested := config.get("text_config"), dict) else config
    stated = [part.get(key) for part in (config, text) for key in ("dtype", "torch_dtype")]
    width = 2 if "bfloat16" in stated or "float16" in stated else 4
    needed = sum(file.stat().st_size for file in files) / width * BYTES_A_WEIGHT
    room = gib * 2**30 if gib else _free_memory()
    if needed <= room:
        return None
    sizes = {key: value for key, value in text.items() if type(value) is int}
    depth = next((sizes[key] for key in DEPTHS if key in sizes), 0)
    tables = 1 if text.get("tie_word_embeddings", True) else 2
    fixed = tables * sizes.get("vocab_size", 0) * sizes.get("hidden_size", 0) * BYTES_A_WEIGHT
    if (kept := int(depth * (room - fixed) / max(needed - fixed, 1))) < 1:
        raise Unusable(f"not even one layer of {folder} fits into {room / 2**30:.2g} GiB of memory")
    return kept, depth


def _free_memory() -> float:
    limit = CGROUP_LIMIT.read_text().strip() if CGROUP_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().available, float("inf" if limit == "max" else limit))
