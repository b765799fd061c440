"""Turn what people type into the builds that they mean."""

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from tconform.builds.index import OLDEST, Index
from tconform.builds.overlays import is_installed
from tconform.support.errors import Unusable, presentable
from tconform.support.paths import user_path

DEFAULT_MATRIX = ("4.42", "4.43", "4.57", "5.0", "latest")


@dataclass(frozen=True)
class Release:
    version: Version

    @property
    def name(self) -> str:
        return str(self.version)


@dataclass(frozen=True)
class Wheel:
    name: str
    file: Path


@dataclass(frozen=True)
class Folder:
    name: str
    package: Path


@dataclass(frozen=True)
class Installed:
    package: Path
    name: str = "installed"


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    ref: str


@dataclass(frozen=True)
class Commit:
    name: str
    repository: Path
    sha: str


Spec = Release | Wheel | Folder | Installed | Remote | Commit


def parse(texts: Iterable[str], index: Index, *, every_patch: bool = False) -> list[Spec]:
    words = [word for text in texts for word in _words(text)]
    if not words:
        raise Unusable("no release was named")
    specs: list[Spec] = []
    for word in words:
        is_release = word.lower() in {"latest", "installed"} or version_in(word)
        if is_release and package_in(Path(word)):
            raise Unusable(
                f"{word!r} is both a release and a folder here; write ./{word} for the folder, "
                "or run from elsewhere for the release"
            )
        if ends := re.fullmatch(r"([^/]*\d)\s*\.\.\s*([^/]+)", word):
            specs += map(Release, _range(ends[1], ends[2], index, every_patch))
        elif every_patch and (minor := version_in(word)) and len(minor.release) == 2:
            specs += map(Release, _range(word, word, index, every_patch))
        else:
            specs.append(_single(word, index))
    return specs


def parse_one(text: str, index: Index) -> Spec:
    specs = parse([text], index)
    if len(specs) > 1:
        raise Unusable(f"{text!r} names {len(specs)} builds, where one is needed")
    return specs[0]


def _words(text: str) -> list[str]:
    if text.strip() and user_path(text).exists():  # a path may hold commas
        return [text]
    # So may a URL's password and query, up to the @ that follows each.
    words = re.findall(r"(?:://[^/]*@|\?[^@]*|[^,])+", text)
    return [word.strip() for word in words if word.strip()]


def _single(word: str, index: Index) -> Spec:
    if word.lower() == "latest":
        return Release(index.releases[-1])
    if word.lower() == "installed":
        found = importlib.util.find_spec("transformers")
        if not found or not found.origin:
            raise Unusable("no transformers is installed beside tconform")
        return Installed(Path(found.origin).parent)
    if word.startswith("git+"):
        # An @ before the path belongs to a user name.
        parts = re.fullmatch(r"git\+(\w+://[^/]*/[^@]*)(?:@(.+))?", word)
        if not parts or re.match(r"\w+://[^/@\[]*:(?!\d*/)[^/@]*/", parts[1]):
            raise Unusable(
                f"{word!r} is not of the form git+URL@REF; in a password, write / as %2F"
            )
        name = f"git+{presentable(parts[1])}" + (f"@{parts[2]}" if parts[2] else "")
        return Remote(name, parts[1], parts[2] or "HEAD")
    if version := version_in(word):
        return Release(_release(version, index))
    path = user_path(word).absolute()
    if path.is_file() and path.suffix == ".whl":
        return Wheel(presentable(word), path)
    if path.is_dir():
        if package := package_in(path):
            return Folder(presentable(word), package)
        raise Unusable(f"{path} holds neither transformers/ nor src/transformers/")
    raise Unusable(
        f"{word!r} is not a release, a range, `latest`, `installed`, a wheel, a git URL or a folder"
    )


def package_in(folder: Path) -> Path | None:
    itself = [folder] if folder.resolve().name == "transformers" else []
    places = (folder / "src/transformers", folder / "transformers", *itself)
    return next((package for package in places if (package / "__init__.py").is_file()), None)


def version_in(word: str) -> Version | None:
    bare = re.sub(r"^(transformers\s*)?==\s*|\.[*x]$", "", word.strip(), flags=re.IGNORECASE)
    try:
        return Version(bare)
    except InvalidVersion:
        return None


def _release(version: Version, index: Index) -> Version:
    exact = len(version.release) > 2 or version.is_prerelease
    if exact and is_installed(version, index):  # needs no index
        return version
    if exact:
        matches = [known for known in index.known if known == version]
    else:
        matches = [
            v for v in index.releases if v.release[: len(version.release)] == version.release
        ]
    if matches:
        return matches[-1]
    if version < OLDEST:
        meant = Version(f"{version}0")
        hint = f" (did you mean {meant}?)" if len(version.release) == 2 and meant >= OLDEST else ""
        raise Unusable(
            f"transformers {version} is older than {OLDEST}, the nearest supported{hint}"
        )
    nearest = min(index.releases, key=lambda v: (_distance(v, version), -v.micro))
    where = f"in {index.wheelhouse}" if index.wheelhouse else "on the index"
    raise Unusable(f"there is no transformers {version} {where}; the nearest release is {nearest}")


def _distance(known: Version, wanted: Version) -> tuple[int, ...]:
    if known.major != wanted.major:
        return (abs(known.major - wanted.major), known.minor * (1 if known > wanted else -1))
    pairs = zip(known.release, wanted.release, strict=False)
    return tuple(abs(one - other) for one, other in pairs)


def _range(first: str, last: str, index: Index, every_patch: bool) -> list[Version]:
    older, newer = (_single(end.strip(), index) for end in (first, last))
    if not (isinstance(older, Release) and isinstance(newer, Release)):
        raise Unusable(f"both ends of {first}..{last} must be releases")
    low, high = older.version, newer.version
    start = version_in(first) or low  # a minor at the start stands for its first patch
    if start > high:
        raise Unusable(f"the range {first}..{last} is reversed; write {last}..{first}")
    low = min(low, high)
    inside = sorted({low, high, *(v for v in index.releases if start <= v <= high)})
    if every_patch:
        return inside
    return sorted({low, *{version.release[:2]: version for version in inside}.values()})
