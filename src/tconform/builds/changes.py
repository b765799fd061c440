"""What a candidate changed in its baseline's files, and which families that can affect."""

import re
import sys
import warnings
from functools import cache as memoised
from pathlib import Path

from tconform.builds.build import Build
from tconform.support import cache
from tconform.support.errors import presentable

_OTHER_MODEL = re.compile(rb"(?:from \.\.|\bmodels\.)(\w+)|from \.\. import (\w+)")
# The suites that run only when their code has changed. For each: the files that nothing else uses,
# and the shared files that it leans on.
PARTS = {
    "batching": (
        r"continuous_batching/|paged",
        r"^generation/(utils|config|logits)|attention|^masking_utils|^cache_utils",
    ),
    "tokenizer": (
        r"tokenization|convert_slow_tokenizer|chat_|streamers|^data/data_collator",
        r"^models/auto/|stopping_criteria|^utils/(generic|hub)",
    ),
    "trainer": (
        r"^train(er|ing_args)|^optimization|^data/data_collator",
        r"^loss/|^modeling_utils|model_loading|conversion_mapping|accelerate|^utils/generic",
    ),
}


def changed_files(baseline: Build, candidate: Build) -> list[str]:
    """List the files that were edited, added or deleted."""
    return sorted({path for path, _ in baseline.files.items() ^ candidate.files.items()})


def affected(folders: dict[str, str], baseline: Build, candidate: Build) -> list[str]:
    """List the families that may run changed code: all of them, if that is shared code.

    `folders` gives each family's folder within models/.
    """
    if None in _owners(baseline, candidate) or baseline.packages != candidate.packages:
        return list(folders)
    return edited(folders, baseline, candidate)


def edited(folders: dict[str, str], baseline: Build, candidate: Build) -> list[str]:
    """List the families whose own code changed, or that of a model which they import."""
    owners = _owners(baseline, candidate)
    return [
        family for family, folder in folders.items() if owners & _models_used_by(folder, candidate)
    ]


def _owners(baseline: Build, candidate: Build) -> set[str | None]:
    return {owner(path) for path in changed_files(baseline, candidate) if not is_of_a_part(path)}


def is_of_a_part(path: str) -> bool:
    return any(re.search(own, path) for own, _ in PARTS.values())


def parts_using(paths: list[str]) -> list[str]:
    patterns = {part: "|".join(files) for part, files in PARTS.items()}
    return [part for part in PARTS if any(re.search(patterns[part], path) for path in paths)]


def affected_parts(baseline: Build, candidate: Build) -> list[str]:
    """List the parts whose code changed: all of them, if the dependencies did."""
    is_same_ground = baseline.packages == candidate.packages
    return parts_using(changed_files(baseline, candidate)) if is_same_ground else list(PARTS)


def uncompilable(baseline: Build, candidate: Build) -> list[str]:
    """Say where each changed module fails to compile, unless the baseline's does too."""
    modules = [p for p in changed_files(baseline, candidate) if re.search(r"(^|/)\w+\.py$", p)]
    file = cache.cache_folder("bytecode") / f"{sys.implementation.cache_tag}.sound"
    sound = cache.load(file, set[str]) or set()
    problems, known = [], len(sound)
    for path in modules:
        if path not in candidate.files or candidate.files[path] in sound:
            continue
        if not (problem := _syntax_error(candidate, path)):
            sound.add(candidate.files[path])
        elif path not in baseline.files or not _syntax_error(baseline, path):
            problems.append(presentable(f"{path}: {problem}"))
    has_setup = candidate.folders and (candidate.package.parent / "setup.py").exists()
    if has_setup and (problem := _syntax_error(candidate, "../setup.py")):
        problems.append(presentable(f"setup.py: {problem}"))
    if len(sound) > known:
        cache.save(file, sound)
    return problems


def _syntax_error(build: Build, path: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile((build.package / path).read_bytes(), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as problem:
        return f"{type(problem).__name__}: {problem}"
    return None


def owner(path: str) -> str | None:
    """Name the model in whose folder a file lies; None for code that all models share."""
    match path.split("/"):
        case ["models", model, _, *_] if model != "auto":
            return model
    return None


def _models_used_by(model: str, build: Build) -> set[str]:
    """Follow a model's imports to the other models' folders."""
    used, waiting = set(), [model]
    while waiting:
        used.add(name := waiting.pop())
        waiting += _imported_by(build.package / "models" / name) - used
    return used


@memoised
def _imported_by(folder: Path) -> set[str]:
    # Modular files are templates from which the modules that run are generated.
    files = (f for f in folder.glob("*.py") if not f.name.startswith(("modular_", "convert_")))
    found = (parts for file in files for parts in _OTHER_MODEL.findall(file.read_bytes()))
    return {b"".join(parts).decode() for parts in found} - {"auto"}
