"""The table [tool.tconform] in the user's pyproject.toml."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from tconform.support.errors import Unusable
from tconform.support.files import read_toml


class Settings(Struct, forbid_unknown_fields=True):
    """Each stands in for the option of the same name."""

    plugin: str | None = None
    with_: list[str] | str | None = field(default=None, name="with")
    releases: list[str] | str | None = None
    family: list[str] | str | None = None
    k: str | None = None
    config: str | None = None
    model: str | None = None
    prompts: str | None = None
    uses: list[str] | str | None = None
    suite: list[str] | str | None = None


def settings_in(folder: Path) -> Settings:
    try:
        tools = msgspec.convert(pyproject(folder).get("tool", {}), dict[str, Any])
        return msgspec.convert(tools.get("tconform", {}), Settings)
    except msgspec.ValidationError as problem:
        raise Unusable(f"[tool.tconform] in {folder / 'pyproject.toml'}: {problem}") from None


def pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return read_toml(file) if file.is_file() else {}


def as_list(value: list[str] | str | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
