"""Keep one value for each case of each check, between runs."""

from pathlib import Path
from typing import Generic, TypeVar

from tconform import cache
from tconform.files import digest

T = TypeVar("T")


class Store(Generic[T]):
    """A file for each check. If two runs write one at once, some cases are merely run again."""

    def __init__(self, part: str, key: str | None, kind: type[T]):
        """With no key, nothing is kept."""
        self._folder = key and cache.cache_folder(f"{part}/{key}")
        self._kind = dict[int, kind]  # type: ignore[valid-type]

    def get(self, check: str) -> dict[int, T]:
        return (self._folder and cache.load(self._file(check), self._kind)) or {}

    def put(self, check: str, values: dict[int, T]) -> None:
        if self._folder and values:
            cache.save(self._file(check), self.get(check) | values)

    def _file(self, check: str) -> Path:
        return Path(self._folder or "", digest(check))
