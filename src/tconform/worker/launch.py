"""Set up a process so that `import transformers` gives the subject, quickly and offline.

Run as a module, it then runs a user's script.
"""

import _imp
import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
import runpy
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tconform.running.protocol import Launch
from tconform.support import cache, functions
from tconform.support.errors import Unusable
from tconform.support.files import from_json
from tconform.support.paths import STAND_INS
from tconform.worker import footprints, reach

CANNOT_RUN = 125
_MARKING = b"".join(Path(m.__file__ or "").read_bytes() for m in (reach, footprints, functions))
# transformers uses these if it finds them. Those of the host were installed for another release.
INTEGRATIONS = (
    "accelerate peft bitsandbytes deepspeed torchvision torchaudio torchao timm tensorflow keras "
    "jax flax kernels optimum sklearn scipy pandas PIL"
)


class OverlayLoader(importlib.machinery.SourceFileLoader):
    """Compiles each distinct source once, however many releases, commits and copies hold it.

    It reads no `__pycache__`, which could be stale or damaged.
    """

    launch: Launch | None = None  # says which markers to compile in

    def get_code(self, fullname: str) -> types.CodeType:
        source = self.get_data(self.path)
        mark, others = self._marking(source)
        parts = [source, *others]
        name = hashlib.sha256(b"\0".join([*parts, importlib.util.MAGIC_NUMBER])).hexdigest()
        if saved := cache.load_bytes(_bytecode_folder() / name):
            code: types.CodeType = marshal.loads(saved)
            _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
            return code
        code = compile(mark(), self.path, "exec", dont_inherit=True)
        with suppress(Unusable):  # a full disk must not look like a fault of the build
            cache.save_bytes(_bytecode_folder() / name, marshal.dumps(code))
        return code

    def _marking(self, source: bytes) -> tuple[Callable[[], bytes | ast.Module], list[bytes]]:
        """Return how to put markers into the source, and all else that those depend on."""
        launch = self.launch
        if launch and self.path.startswith(f"{launch.package}/"):
            file = self.path.removeprefix(f"{launch.package}/")
            parts = [os.fsencode(file), _MARKING]
            if launch.notes_footprints:
                return lambda: footprints.marked(source, file), parts
            if launch.baseline:
                other = Path(launch.baseline, file)
                baseline = other.read_bytes() if other.is_file() else b""
                if baseline != source or not other.is_file():
                    return lambda: reach.marked(source, baseline, file), [*parts, baseline]
        return lambda: source, []


@functools.cache
def _bytecode_folder() -> Path:
    return cache.cache_folder("bytecode")


def import_subject(launch: Launch) -> None:
    use_overlay(tuple(launch.own_folders), shares_host=launch.shares_host)
    _load_ourselves((launch.package,))
    OverlayLoader.launch = launch
    if launch.baseline:
        reach.install_marker()
    if launch.notes_footprints:
        footprints.install_marker()
    if launch.accelerate:  # last, so that one of the user's own comes first
        if not sys.modules.get("accelerate"):
            sys.modules.pop("accelerate", None)
        sys.path.append(launch.accelerate)
        _load_ourselves((launch.accelerate,))
    if launch.substitutions:  # the release would refuse the dependencies that stand in for its own
        check = types.ModuleType("transformers.dependency_versions_check")
        vars(check)["dep_version_check"] = lambda *_args, **_kwargs: None
        sys.modules[check.__name__] = check

    import transformers

    found = Path(transformers.__file__ or "nowhere").parent
    if found.resolve() != Path(launch.package).resolve():
        raise ImportError(f"the transformers in {found} shadows the one under test")
    if launch.plugin:  # only now, or transformers might take a stand-in for the real thing
        sys.path.insert(len(sys.path) if launch.device == "cuda" else 0, str(STAND_INS))
        # 5.4 to 5.9 raise on a flash_attn that belongs to no distribution.
        owners = getattr(transformers.utils.import_utils, "PACKAGE_DISTRIBUTION_MAPPING", {})
        owners.setdefault("flash_attn", ["tconform-stand-in"])


def use_overlay(folders: tuple[str, ...], *, shares_host: bool) -> None:
    if folders and not shares_host:
        for name in INTEGRATIONS.split():
            if not any(Path(folder, name).exists() for folder in folders):
                sys.modules[name] = None  # type: ignore[assignment]
    _load_ourselves(folders)
    sys.dont_write_bytecode = False  # or a torch that came without any is compiled every time


def _load_ourselves(folders: tuple[str, ...]) -> None:
    finder_for = importlib.machinery.FileFinder.path_hook(
        (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        (OverlayLoader, importlib.machinery.SOURCE_SUFFIXES),
    )

    def path_hook(path: str) -> Any:
        if not path.startswith(folders):
            raise ImportError
        return finder_for(path)

    sys.path_hooks.insert(0, path_hook)
    sys.path_importer_cache.clear()


def import_or_give_up(launch: Launch) -> None:
    try:
        import_subject(launch)
    except (Exception, SystemExit):  # noqa: BLE001 - the script is not to blame for this build
        traceback.print_exc()
        sys.exit(CANNOT_RUN)


def run_script(launch: Launch, script: str, *arguments: str) -> None:
    import_or_give_up(launch)
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).parent))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    run_script(from_json(sys.argv[1], Launch), *sys.argv[2:])
