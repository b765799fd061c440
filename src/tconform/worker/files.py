"""Write the files that a freely drawn case of loading asks for, load them, and save them again."""

from typing import Any

import torch

from tconform.cases.calls import Call
from tconform.models.config import config_for
from tconform.models.families import model_type
from tconform.testing.traced import Traced, call
from tconform.testing.truth import Reference
from tconform.worker.calls import materialised
from tconform.worker.portable import generation, life, loading, models

HEAD = "lm_head.weight"


class Files:
    def __init__(self, case: Call):
        self.case, options = case, case.options
        self.config = (
            {"model_type": model_type(case.model.family)} | config_for(case.model) | case.config
        )
        shapes, copies = _shapes(case)
        stored_as = options.get("stored as", "float32")
        self.weights = call(
            loading.stored_weights, shapes, case.model.seed, stored_as, copies, into="weights"
        )
        self.path = call(loading.new_path, into="folder").path
        documents: dict[str, Any] = {"config": self.config}
        if "generation config" in options:
            documents["generation_config"] = options["generation config"]
        form = (options.get("files", ""), options.get("variant", ""))
        call(
            loading.write_files,
            self.path / options.get("subfolder", ""),
            self.weights,
            *form,
            **documents,
        )

    def load(self) -> Traced:
        options, arguments = self.case.options, materialised(self.case.arguments)
        arguments |= {key: options[key] for key in ("variant", "subfolder") if key in options}
        source: Any = (
            self.path if options.get("source") == "Path" else call(str, self.path, into="name")
        )
        if options.get("source") in {"state_dict", "config object"}:
            arguments["config"] = call(models.config_from_file, self.config, into="config")
            if dtype := options.get("config's dtype"):
                arguments["config"].torch_dtype = dtype
        if options.get("source") == "config path":
            arguments["config"] = call(str, self.path / options.get("subfolder", ""), into="name")
        if options.get("source") == "state_dict":
            source, arguments["state_dict"] = None, self.weights
        if "renamed" in options:
            arguments["key_mapping"] = {"old_layers": "layers"}
        if settings := arguments.get("generation_config"):
            arguments["generation_config"] = call(
                generation.generation_config, **settings, into="settings"
            )
        if "default dtype" in options:
            arguments["default_dtype"] = options["default dtype"]
        name: Any = self.case.name
        if "own class" in options or "state_dict" in arguments:
            name = call(loading.class_behind, name, self.config["model_type"], into="kind")
        return call(loading.load_as, name, source, **arguments, into="model")

    def facts(self, model: Traced) -> Traced:
        return call(loading.facts_of, model, self.weights, self.case.prompt.ids, into="facts")

    def save(self, model: Traced, folder: Traced) -> Traced:
        options = dict(self.case.options["saving"])
        if earlier := options.pop("over an earlier save", None):
            model.save_pretrained(
                folder, **{"max_shard_size": 1500} if earlier == "sharded" else {}
            )
        if dtype := options.pop("cast first", None):
            model.to(getattr(torch, dtype), into="model")
        if options.pop("untied first", None):
            call(loading.untie, model)
        if layout := options.pop("laid out", None):
            call(
                life.laid_out_by_columns if layout == "by columns" else loading.in_one_buffer, model
            )
        if "state_dict" in options:
            options["state_dict"] = model.state_dict(into="state")
        return call(loading.saved_in, folder, model, **options, into="saved")


def _shapes(case: Call) -> tuple[dict[str, list[int]], dict[str, str]]:
    """List the tensors to store, and those of them that are copies of another."""
    options = case.options
    shapes = {name: list(weight.shape) for name, weight in Reference(case.model).weights().items()}
    table = next(name for name in shapes if "embed_tokens" in name)
    if head := options.get("head"):
        shapes[HEAD] = shapes[table]
        shapes.pop({"absent": HEAD, "alone": table}.get(head, ""), None)

    def first(kind: str) -> list[str]:
        part = options.get(kind, "none of them")
        return [name for name in shapes if part in name.replace(".fc", ".mlp")][:1]

    shapes |= {name: [size + 1 for size in shapes[name]] for name in first("mismatched")}
    shapes |= {options["unexpected"]: [2]} if "unexpected" in options else {}

    def stored(name: str) -> str:
        name = name.removeprefix("model.") if "body only" in options else name
        return name.replace("layers", "old_layers") if "renamed" in options else name

    kept = {stored(name): shape for name, shape in shapes.items() if name not in first("missing")}
    return kept, {HEAD: stored(table)} if head == "same" else {}
