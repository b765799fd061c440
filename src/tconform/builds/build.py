"""Make each kind of spec ready to import, and record what it resolved to."""

import ast
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tconform.builds import git, overlays, trees
from tconform.builds.index import Index
from tconform.builds.specs import Commit, Folder, Installed, Release, Remote, Spec, Wheel
from tconform.support.cache import Listing, Verified
from tconform.support.errors import Unusable
from tconform.support.files import digest
from tconform.support.syntax import parse


@dataclass(frozen=True)
class Build:
    name: str
    version: str
    package: Path
    folders: tuple[Path, ...]  # for the import path; none if it is the installed one
    digest: str  # of the content of all that is imported from those
    files: Listing = field(compare=False, repr=False)  # of the package, by their paths within it
    commit: str | None = None
    packages: dict[str, str] = field(default_factory=dict, compare=False)
    substitutions: list[str] = field(default_factory=list, compare=False)
    requirements: list[str] = field(default_factory=list, compare=False)


def prepare(spec: Spec, index: Index) -> Build:
    commit = requirements = None
    match spec:
        case Installed():
            files = _of_package(trees.listing_of(trees.package_files(spec.package)))
            needs = overlays.as_installed(spec.package.parent)
            identity = (spec.name, _version(spec.package), spec.package)
            return Build(*identity, (), digest(files), files, requirements=needs)
        case Release():
            root = overlays.release_folder(spec.version, index)
        case Wheel():
            root = overlays.wheel_folder(spec.file, index)
        case Folder():
            root = trees.snapshot_of(_source_files(spec.package))
            if "setup.py" not in root.listing:
                requirements = overlays.declared_requirements(spec.package.parent)
        case Remote():
            repository, commit = git.fetch(spec.url, spec.ref)
            root = repository.snapshot(commit)
        case Commit():
            commit = spec.sha
            root = git.Repository(spec.repository).snapshot(commit)
    if "transformers/__init__.py" not in root.listing:
        raise Unusable(f"{spec.name} holds no transformers package")
    return on_dependencies(spec.name, root, index, requirements, commit)


def with_extras(build: Build, wanted: list[str], index: Index) -> Build:
    """Resolve the user's packages and the build's dependencies together, and use those."""
    if not wanted:
        return build
    extras = overlays.extras_folder(wanted, build.requirements, index)
    return replace(
        build,
        folders=(*build.folders[:1], extras.path),
        packages=overlays.packages_in(extras.path),
        substitutions=overlays.substitutions_in(extras.path),
        digest=digest([build.digest, extras.listing]),
    )


def on_dependencies(
    name: str,
    root: Verified,
    index: Index,
    requirements: list[str] | None,
    commit: str | None = None,
) -> Build:
    """Complete a folder that holds a package with the dependencies that it asks for."""
    requirements = requirements or overlays.declared_requirements(root.path)
    requirements = requirements or _requirements(name, root.path, index)
    dependencies = overlays.dependency_folder(requirements, index)
    package = root.path / "transformers"
    return Build(
        name,
        _version(package),
        package,
        (root.path, dependencies.path),
        digest([root.listing, dependencies.listing]),
        _of_package(root.listing),
        commit,
        overlays.packages_in(dependencies.path),
        overlays.substitutions_in(dependencies.path),
        requirements,
    )


def _of_package(listing: Listing) -> Listing:
    prefix = "transformers/"
    return {
        path.removeprefix(prefix): blob
        for path, blob in listing.items()
        if path.startswith(prefix) and blob
    }


def _source_files(package: Path) -> dict[str, bytes]:
    files = dict(trees.package_files(package))
    checkout = package.parents[1] if package.parent.name == "src" else package.parent
    if (setup := checkout / "setup.py").is_file():
        files["setup.py"] = setup.read_bytes()
    return files


def _version(package: Path) -> str:
    text = (package / "__init__.py").read_text(encoding="utf-8", errors="replace")
    found = re.search(r"""^__version__ = ["']([^"']+)""", text, flags=re.MULTILINE)
    return found[1] if found else ""


def _requirements(name: str, root: Path, index: Index) -> list[str]:
    """Read a source tree's requirements, without running any of its code."""
    table_file, setup = root / "transformers/dependency_versions_table.py", root / "setup.py"
    if not table_file.exists():
        return []
    try:
        statements = parse(table_file.read_bytes()).body
        (table,) = (ast.literal_eval(s.value) for s in statements if isinstance(s, ast.Assign))
    except (SyntaxError, ValueError) as problem:
        raise Unusable(f"{name}: cannot read {table_file.name}: {problem}") from None
    text = setup.read_text(encoding="utf-8", errors="replace") if setup.exists() else ""
    listed = re.search(r"^install_requires = \[(.*?)^\]", text, flags=re.DOTALL | re.MULTILINE)
    names = re.findall(r'^\s*deps\["(.+?)"\]', listed[1], flags=re.MULTILINE) if listed else []
    if names:
        return overlays.without_extras([table[name] for name in names if name in table])
    # A bare package says which versions it takes, but not of which packages it needs any.
    pinned = {canonicalize_name(name): wanted for name, wanted in table.items()}
    release = overlays.release_folder(_nearest_release(root, index), index)
    needed = overlays.declared_requirements(release.path) or []
    return overlays.without_extras(
        [pinned.get(canonicalize_name(Requirement(wanted).name), wanted) for wanted in needed]
    )


def _nearest_release(root: Path, index: Index) -> Version:
    """Return the release that a tree states or leads up to, or else the last one before it."""
    try:
        stated = Version(Version(_version(root / "transformers")).base_version)
    except InvalidVersion:
        return index.releases[-1]
    if overlays.is_installed(stated, index):  # needs no index
        return stated
    return max((v for v in index.known if v <= stated), default=index.releases[0])
