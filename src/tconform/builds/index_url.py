"""Find the index that the user's own uv or pip would install from."""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from platformdirs import site_config_path, user_config_path

from tconform.support.errors import Unusable
from tconform.support.files import read_toml


def index_url() -> str | None:
    return next(filter(None, _candidates()), None)


def _candidates() -> Iterator[str | None]:
    """Yield what each source says, from the strongest to the weakest."""
    if default := os.environ.get("UV_DEFAULT_INDEX"):
        named = re.fullmatch(r"([\w.-]+)=(.*)", default)
        yield _with_login(named[2], named[1]) if named else default
    yield from map(os.environ.get, ["UV_INDEX_URL", "PIP_INDEX_URL"])
    for settings in map(read_toml, filter(Path.is_file, _uv_files())):
        yield settings.get("pip", {}).get("index-url") or settings.get("index-url")
        for index in settings.get("index", []):
            yield _with_login(index["url"], index.get("name", "")) if index.get("default") else None
    pip = configparser.RawConfigParser()
    try:
        pip.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as problem:
        raise Unusable(f"pip.conf cannot be read: {str(problem).splitlines()[0]}") from None
    for section in ("install", "global"):
        yield pip.get(section, "index-url", fallback=pip.get(section, "index_url", fallback=None))


def _with_login(url: str, name: str) -> str:
    """uv takes the login of a named index from two variables."""
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_"
    login = [quote(os.environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(login)}@", 1) if any(login) else url


def _uv_files() -> list[Path]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    # A checkout of transformers may be the candidate, which does not choose its own baseline.
    is_a_candidate = any(Path(folder).is_dir() for folder in ("transformers", "src/transformers"))
    folders = [*[Path()] * (not is_a_candidate), user_config_path("uv"), site_config_path("uv")]
    return [folder / "uv.toml" for folder in [*folders, Path("/etc/uv")]]


def _pip_files() -> list[Path]:
    """List pip's files from the weakest to the strongest."""
    if (chosen := os.environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    folders = [site_config_path("pip"), Path("/etc"), Path.home() / ".pip", user_config_path("pip")]
    files = [folder / "pip.conf" for folder in [*folders, Path(sys.prefix)]]
    return files + [Path(chosen or "")] * bool(chosen)
