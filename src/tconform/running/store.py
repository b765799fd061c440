"""Keep one value for each case of each check, between runs."""

from pathlib import Path
from typing import Generic, TypeVar

from tconform.running.protocol import Listed
from tconform.support import cache
from tconform.support.files import digest

T = TypeVar("T")


class Store(Generic[T]):
    """A file for each check. If two runs write one at once, some cases are merely run again."""

    def __init__(self, folder: str | None, seed: int, kind: type[T]):
        """With no folder nothing is kept, and nor is it for a check that has no key."""
        self._folder = cache.cache_folder(folder) if folder else None
        if self._folder:
            self._folder.touch()  # what was used longest ago is dropped first
        self._seed, self._kind = seed, dict[int, kind]  # type: ignore[valid-type]

    def get(self, check: Listed) -> dict[int, T]:
        file = self._file(check)
        return (file and cache.load(file, self._kind)) or {}

    def put(self, check: Listed, values: dict[int, T]) -> None:
        if values and (file := self._file(check)):
            cache.save(file, self.get(check) | values)

    def _file(self, check: Listed) -> Path | None:
        if not (self._folder and check.key):
            return None
        return self._folder / digest([check.id, check.key, self._seed])
