"""Install a release, and its dependencies, into folders that go before the shared torch."""

import hashlib
import re
import sys
import sysconfig
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tconform.builds.index import Index
from tconform.builds.installer import install
from tconform.support.cache import Verified, cache_folder, verified_folder
from tconform.support.errors import Unusable
from tconform.support.files import digest, read_text

# Where a release's own pins have no wheel for this Python, these stand in. tokenizers 0.21 has one
# wheel for all Pythons.
STAND_INS = {"tokenizers": "tokenizers>=0.21,<0.22", "numpy": "numpy>=2"}
PORTABLE_FROM = {"tokenizers": Version("0.21"), "numpy": Version("2")}
NO_WHEELS = ("No solution found", "No matching distribution", "ResolutionImpossible")
ACCELERATE = ("accelerate==1.16.0", "psutil")
_THIS_RUN = time.time_ns()
PYTHON, LACKS_WHEELS_FROM = Version(sysconfig.get_python_version()), Version("3.12")
OVERRULED = "the dependencies that a release asks for, where --with asks for others"
SUBSTITUTIONS = "substitutions.txt"


def is_installed(version: Version, index: Index) -> bool:
    return not index.wheelhouse and _release_path(version, index).exists()


def release_folder(version: Version, index: Index) -> Verified:
    """Return a folder that holds this release's package alone."""
    if wheel := index.wheels.get(version):  # which may have been rebuilt under the same name
        return wheel_folder(wheel, index)

    def fill(target: Path) -> None:
        install(target, index, "--no-deps", f"transformers=={version}")
        if (found := Version(packages_in(target)["transformers"])) != version:
            raise Unusable(f"asked for transformers {version}, but the index gave {found}")

    return verified_folder(_release_path(version, index), fill)


def _release_path(version: Version, index: Index) -> Path:
    return cache_folder("releases") / f"{version}-{index.key}"


def wheel_folder(wheel: Path, index: Index) -> Verified:
    folder = cache_folder("wheels") / hashlib.sha256(wheel.read_bytes()).hexdigest()[:20]
    # uv would reuse what it unpacked from another wheel of the same name and age.
    options = ("--no-cache", "--no-deps", str(wheel))
    return verified_folder(folder, lambda target: install(target, index, *options))


def dependency_folder(requirements: list[str], index: Index) -> Verified:
    """Return a folder that holds these packages. Builds with the same requirements share it."""

    def fill(target: Path) -> None:
        obtain = partial(install, target, index)
        swapped = with_stand_ins(requirements, lambda r: obtain(*r)) if requirements else []
        (target / SUBSTITUTIONS).write_text("\n".join(swapped))

    key = digest([sorted(requirements), sys.implementation.cache_tag, sysconfig.get_platform()])
    return verified_folder(cache_folder("dependencies") / key, fill)


def accelerate_folder(index: Index) -> Verified:
    """Return a folder with what Trainer needs beyond any release's own dependencies."""
    key = digest([ACCELERATE, sys.implementation.cache_tag, sysconfig.get_platform()])
    return verified_folder(
        cache_folder("dependencies") / key,
        lambda target: install(target, index, "--no-deps", *ACCELERATE),
    )


def extras_folder(wanted: list[str], requirements: list[str], index: Index) -> Verified:
    """Install the user's requirements, or files of them, together with those of a build."""
    files = {
        text: Path(text).absolute()
        for text in wanted
        if Path(text).is_file() and not text.endswith(".whl")
    }
    local = {
        text: Path(text).absolute() for text in wanted if Path(text).exists() and text not in files
    }
    arguments = [
        f"--requirement={files[t]}" if t in files else str(local.get(t, t)) for t in wanted
    ]

    def fill(target: Path) -> None:
        (excludes := target / "excludes.txt").write_text("transformers\ntorch")
        compiled = [f"--only-binary={Requirement(text).name}" for text in requirements]

        def obtain(needed: list[str], *options: str) -> None:
            everything = (f"--excludes={excludes}", *compiled, *options, *needed, *arguments)
            install(target, index, *everything, users_own=True)

        def obtain_over_conflicts(needed: list[str]) -> None:
            (overrides := target / "overrides.txt").write_text("\n".join(needed))
            obtain(needed, f"--overrides={overrides}")

        try:
            swapped = with_stand_ins(requirements, obtain)
        except Unusable as failure:
            if not any(phrase in str(failure) for phrase in NO_WHEELS):
                raise
            swapped = [*with_stand_ins(requirements, obtain_over_conflicts), OVERRULED]
        (target / SUBSTITUTIONS).write_text("\n".join(swapped))

    # What a path or a URL names may have changed since, so each run installs that anew.
    lines = [
        line
        for text in wanted
        for line in (read_text(files[text]).splitlines() if text in files else [text])
    ]
    may_change = local or any(re.match(r"\s*(-|\.|[^#]*/)", line) for line in lines)
    contents = [lines, _THIS_RUN if may_change else None]
    key = digest(
        [arguments, contents, requirements, sys.implementation.cache_tag, sysconfig.get_platform()]
    )
    return verified_folder(cache_folder("dependencies") / key, fill)


def with_stand_ins(
    requirements: list[str], obtain: Callable[[list[str]], object], python: Version = PYTHON
) -> list[str]:
    """Obtain the requirements, or else their stand-ins. Return the substitutions that were made."""
    try:
        obtain(requirements)
    except Unusable as failure:
        swaps = {text: _stand_in(text) for text in requirements if _stand_in(text) != text}
        if (
            python < LACKS_WHEELS_FROM
            or not swaps
            or not any(phrase in str(failure) for phrase in NO_WHEELS)
        ):
            raise
        obtain([swaps.get(text, text) for text in requirements])
        return [f"{new} for {old}" for old, new in swaps.items()]
    return []


def substitutions_in(folder: Path) -> list[str]:
    return (folder / SUBSTITUTIONS).read_text().splitlines()


def packages_in(folder: Path) -> dict[str, str]:
    stems = sorted(info.stem for info in folder.glob("*.dist-info"))
    return dict(stem.split("-", maxsplit=1) for stem in stems)


def declared_requirements(folder: Path) -> list[str] | None:
    """Return what the transformers in this folder requires, if its metadata is there."""
    found = next(iter(distributions(name="transformers", path=[str(folder)])), None)
    return without_extras(found.requires or []) if found else None


def as_installed(folder: Path) -> list[str]:
    """Pin what the transformers in this folder requires to the versions that are beside it."""
    names = (Requirement(text).name for text in declared_requirements(folder) or [])
    found = (next(iter(distributions(name=name)), None) for name in names)
    return [f"{one.name}=={one.version}" for one in found if one]


def without_extras(requirements: list[str]) -> list[str]:
    parsed = map(Requirement, requirements)
    return [str(wanted) for wanted in parsed if "extra" not in str(wanted.marker)]


def _stand_in(text: str) -> str:
    wanted = Requirement(text)
    caps = [Version(bound.version) for bound in wanted.specifier if bound.operator == "<"]
    too_old = wanted.name in STAND_INS and any(cap <= PORTABLE_FROM[wanted.name] for cap in caps)
    floors = [bound.version for bound in wanted.specifier if bound.operator == ">="]
    can_be_met = all(floor in wanted.specifier for floor in floors)  # or else it is a mistake
    return STAND_INS[wanted.name] if too_old and can_be_met else text
