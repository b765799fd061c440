"""Load a model through a user's plug-in, and call it in the plug-in's own way."""

import importlib.util
import inspect
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from tconform.worker.portable.models import loading_options


def import_plugin(file: str) -> Any:
    if "tconform_plugin" not in sys.modules:
        sys.path[:0] = [str(Path(file).parent), str(Path.cwd())]
        spec: Any = importlib.util.spec_from_file_location("tconform_plugin", file)
        module = sys.modules["tconform_plugin"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules["tconform_plugin"]
            raise
    return sys.modules["tconform_plugin"]


def load_through(plugin: Any, folder: str, attention: str, dtype: Any, device: str = "cpu") -> Any:
    """The plug-in's model, with the generator that keeps its context open."""
    options = {
        "torch_dtype" if key == "dtype" else key: value
        for key, value in loading_options(attention, dtype).items()
    }
    torch.use_deterministic_algorithms(True)  # memory that is left uninitialised is then NaN
    try:
        context = plugin.load(folder, **options)
        model: Any = next(context) if inspect.isgenerator(context) else context
        model.to(device).eval()
    finally:
        torch.use_deterministic_algorithms(False)
    return SimpleNamespace(model=model, context=context)


def leave(loaded: Any) -> None:
    if inspect.isgenerator(loaded.context):
        next(loaded.context, None)


def own_step(plugin: Any, model: Any, ids: Any, past: Any) -> Any:
    logits, past = plugin.step(model, ids, past)
    return SimpleNamespace(logits=logits, past_key_values=past)
