"""Make a config by any route, send it on any round trip, and say what it holds."""

import copy
import json
import pickle
import pprint
import tempfile
from pathlib import Path
from typing import Any


def made_by(route: str, kind: Any, base: dict[str, Any], keys: dict[str, Any], file: str) -> Any:
    """A config of this class with `base` as a start, that gets `keys` by this route."""
    if route == "keywords":
        return kind(**base | keys)
    if route == "subclass":
        config = type("Own", (kind,), dict(keys))(
            **{k: v for k, v in base.items() if k not in keys}
        )
        config.__class__ = kind  # which the Auto classes know
        return config
    if route == "from_dict":
        return kind.from_dict(base | keys)
    if route in {"file", "overrides"}:
        stored, overrides = (base | keys, {}) if route == "file" else (base, keys)
        with tempfile.TemporaryDirectory() as folder:
            text = json.dumps(stored, default=lambda dtype: str(dtype).removeprefix("torch."))
            Path(folder, file).write_text(text)
            return kind.from_pretrained(folder, **overrides)
    config = kind(**base)
    if route == "update":
        config.update(keys) if file == "config.json" else config.update(**keys)
    elif route == "text":
        known = {k: v for k, v in keys.items() if type(v) is type(getattr(config, k, None))}
        pairs = [f"{k}={v}" for k, v in known.items() if isinstance(v, int | float | str)]
        config.update_from_string(",".join([*pairs, f"vocab_size={config.vocab_size}"]))
    else:
        for key, value in keys.items():
            setattr(config, key, value)
    return config


def after_a_trip(config: Any, trip: str) -> Any:
    kind = type(config)
    if trip == "dict":
        return kind.from_dict(config.to_dict())
    if trip == "restated":  # a file may state anything that the class has, in JSON's own types
        sets = {k: v for k in dir(kind) if isinstance(v := getattr(kind, k, None), set | tuple)}
        return kind.from_dict(
            config.to_dict() | {k: [*v, "own"] for k, v in sets.items() if k[0] != "_"}
        )
    if trip == "json":
        return kind.from_dict(json.loads(config.to_json_string(use_diff=False)))
    if trip in {"deepcopy", "pickle"}:
        return copy.deepcopy(config) if trip == "deepcopy" else pickle.loads(pickle.dumps(config))
    with tempfile.TemporaryDirectory() as folder:
        if trip == "named file":
            config.to_json_file(path := f"{folder}/other.json")
            is_a_models = hasattr(kind, "from_json_file")
            return (
                kind.from_json_file(path)
                if is_a_models
                else kind.from_pretrained(folder, "other.json")
            )
        config.save_pretrained(folder)
        if trip == "with the unused":
            loaded, unused = kind.from_pretrained(
                folder, return_unused_kwargs=True, pad_token_id=4, odd=1
            )
            loaded.own_key = sorted(name for name in unused if name in {"odd", "pad_token_id"})
            return loaded
        overrides = {"pad_token_id": 4, "use_cache": True} if trip == "overridden" else {}
        return kind.from_pretrained(folder, **overrides)


def values_in(config: Any, keys: list[str]) -> dict[str, str]:
    values = {key: getattr(config, key, "absent") for key in keys}
    return {
        key: pprint.pformat(getattr(v, "to_dict", lambda v=v: v)()) for key, v in values.items()
    }


def is_plain_json(config: Any) -> bool:
    """Whether any JSON reader can read its file. Python's also takes NaN and Infinity."""
    odd: list[str] = []
    json.loads(config.to_json_string(), parse_constant=odd.append)
    return not odd


def likeness(config: Any) -> dict[str, Any]:
    """Whether a config equals its copy and not a changed one, and whether its file is sound."""
    twin, other = copy.deepcopy(config), copy.deepcopy(config)
    other.pad_token_id = 9
    return {"equal": [config == twin, config == other], "is plain JSON": is_plain_json(config)}
