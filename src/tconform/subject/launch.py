"""Set up a process so that `import transformers` gives the subject, quickly and offline.

Run as a module, it then runs a user's script.
"""

import _imp
import hashlib
import importlib.machinery
import marshal
import runpy
import sys
import traceback
import types
from pathlib import Path
from typing import Any

import msgspec

from tconform.files import write_whole
from tconform.paths import STAND_INS, cache_folder
from tconform.protocol import Launch

CANNOT_RUN = 125
# transformers uses these if it finds them. Those of the host were installed for another release.
INTEGRATIONS = (
    "accelerate peft bitsandbytes deepspeed torchvision torchaudio torchao timm tensorflow keras "
    "jax flax kernels optimum sklearn scipy pandas PIL"
)


class SharedBytecodeLoader(importlib.machinery.SourceFileLoader):
    """Compiles each distinct source once, however many releases, commits and copies hold it."""

    def source_to_code(self, data: Any, path: Any, *args: Any, **kwargs: Any) -> types.CodeType:  # type: ignore[override]
        folder = cache_folder(f"bytecode/{sys.implementation.cache_tag}")
        saved = folder / hashlib.sha256(data).hexdigest()
        if saved.exists():
            code: types.CodeType = marshal.loads(saved.read_bytes())
            _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
            return code
        code = compile(data, path, "exec", dont_inherit=True)
        write_whole(saved, marshal.dumps(code))
        return code


def import_subject(launch: Launch) -> None:
    use_overlay(tuple(launch.own_folders), shares_host=launch.shares_host)
    if launch.substituted:  # the release would refuse the dependencies that stand in for its own
        check = types.ModuleType("transformers.dependency_versions_check")
        vars(check)["dep_version_check"] = lambda *_args, **_kwargs: None
        sys.modules[check.__name__] = check

    import transformers

    found = Path(transformers.__file__ or "nowhere").parent
    if found.resolve() != Path(launch.package).resolve():
        raise ImportError(f"the transformers in {found} shadows the one under test")
    if launch.plugin:  # only now, or transformers might take a stand-in for the real thing
        sys.path.insert(0 if launch.device == "cpu" else len(sys.path), str(STAND_INS))
        # 5.4 to 5.9 raise on a flash_attn that belongs to no distribution.
        owners = getattr(transformers.utils.import_utils, "PACKAGE_DISTRIBUTION_MAPPING", {})
        owners.setdefault("flash_attn", ["tconform-stand-in"])


def use_overlay(folders: tuple[str, ...], *, shares_host: bool) -> None:
    if folders and not shares_host:
        for name in INTEGRATIONS.split():
            if not any(Path(folder, name).exists() for folder in folders):
                sys.modules[name] = None  # type: ignore[assignment]
    finder_for = importlib.machinery.FileFinder.path_hook(
        (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        (SharedBytecodeLoader, importlib.machinery.SOURCE_SUFFIXES),
    )

    def path_hook(path: str) -> Any:
        if not path.startswith(folders):
            raise ImportError
        return finder_for(path)

    sys.path_hooks.insert(0, path_hook)
    sys.path_importer_cache.clear()


def run_script(launch: Launch, script: str, *arguments: str) -> None:
    try:
        import_subject(launch)
    except (Exception, SystemExit):  # noqa: BLE001 - the script is not to blame for this build
        traceback.print_exc()
        sys.exit(CANNOT_RUN)
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).parent))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    run_script(msgspec.json.decode(sys.argv[1], type=Launch), *sys.argv[2:])
