"""Which releases of transformers exist."""

import logging
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tconform.support import cache
from tconform.support.errors import Unusable, presentable
from tconform.support.files import digest

OLDEST = Version("4.31.0")
FRESH_SECONDS = 600
URL_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


@dataclass(frozen=True)
class Index:
    """Where wheels come from: a folder if one is given, else the user's index."""

    wheelhouse: Path | None = None

    @property
    def url(self) -> str | None:
        return next(filter(None, map(os.environ.get, URL_VARIABLES)), None)

    @property
    def key(self) -> str:
        """Tell one index from another, since each may have its own files under a version."""
        return digest(presentable(self.url or ""))[:8]

    @cached_property
    def known(self) -> dict[Version, bool]:
        """Map each release from the oldest supported one on to whether it was yanked."""
        listing = self._in_wheelhouse() if self.wheelhouse else self._listed()
        versions = sorted((Version(version), yanked) for version, yanked in listing.items())
        return {version: yanked for version, yanked in versions if version >= OLDEST}

    @property
    def releases(self) -> list[Version]:
        """List the final releases that were not yanked, oldest first."""
        return [v for v, yanked in self.known.items() if not yanked and not v.is_prerelease]

    @cached_property
    def wheels(self) -> dict[Version, Path]:
        """Map each release in the wheelhouse, if there is one, to its file."""
        files = sorted(self.wheelhouse.glob("transformers-*.whl")) if self.wheelhouse else []
        return {parse_wheel_filename(file.name)[1]: file for file in files}

    def _in_wheelhouse(self) -> dict[str, bool]:
        if not self.wheels:
            raise Unusable(f"the wheelhouse {self.wheelhouse} holds no transformers wheel")
        return dict.fromkeys(map(str, self.wheels), False)

    def _listed(self) -> dict[str, bool]:
        file = cache.cache_folder("index") / self.key
        saved = cache.load(file, dict[str, bool])
        if saved and time.time() - file.stat().st_mtime <= FRESH_SECONDS:
            return saved
        if listing := self._fetched():
            cache.save(file, listing)
            return listing
        if not saved:
            raise Unusable(
                f"the package index{f' at {self.url}' if self.url else ''} is out of reach or "
                "lists no transformers; check the network, or pass --wheelhouse DIR"
            )
        day = time.strftime("%Y-%m-%d", time.localtime(file.stat().st_mtime))
        logging.warning("the package index is out of reach; using its list of %s", day)
        return saved

    def _fetched(self) -> dict[str, bool]:
        from unearth import PackageFinder  # slow to import, and seldom needed
        from unearth.fetchers import PyPIClient

        logging.getLogger("unearth").setLevel(logging.CRITICAL)
        with PyPIClient(timeout=15) as session:
            finder = PackageFinder(
                session,  # type: ignore[arg-type]  # its own client, whose types lag behind
                index_urls=[self.url] if self.url else [],
                ignore_compatibility=True,
                only_binary=["transformers"],
            )
            try:
                wheels = list(finder.find_all_packages("transformers", allow_yanked=True))
            except Exception:  # noqa: BLE001 - its HTTP library varies; the caller reports this
                return {}
        return {str(wheel.version): wheel.link.is_yanked for wheel in wheels}
