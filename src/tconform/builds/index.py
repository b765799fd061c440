"""Which releases of transformers exist."""

import logging
import os
import re
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tconform.builds.index_url import index_url
from tconform.builds.programs import PIP, run_tool
from tconform.support import cache
from tconform.support.errors import Unusable, presentable
from tconform.support.files import digest

OLDEST = Version("4.31.0")
FRESH_SECONDS = 600


@dataclass(frozen=True)
class Index:
    """Where wheels come from: a folder if one is given, else the user's index."""

    wheelhouse: Path | None = None

    @cached_property
    def url(self) -> str | None:
        return index_url()

    @property
    def for_pip(self) -> dict[str, str]:
        """Return the variables that aim pip at it. Like uv, pip is to take plain http."""
        address = urlsplit(self.url or "")
        host = {"PIP_TRUSTED_HOST": address.hostname or ""} if address.scheme == "http" else {}
        return {"PIP_INDEX_URL": self.url, **host} if self.url else {}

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
        saved = cache.load(file, dict[str, bool], marks_use=False)  # its time says how fresh it is
        if saved and time.time() - file.stat().st_mtime <= FRESH_SECONDS:
            return saved
        try:
            listing = self._fetched()
        except Unusable as problem:
            if not saved:
                raise Unusable(
                    f"the package index{f' at {self.url}' if self.url else ''} is out of reach; "
                    f"check the network, or pass --wheelhouse DIR. pip {problem}"
                ) from None
        else:
            cache.save(file, listing)
            return listing
        day = time.strftime("%Y-%m-%d", time.localtime(file.stat().st_mtime))
        logging.warning("the package index is out of reach; using its list of %s", day)
        return saved

    def _fetched(self) -> dict[str, bool]:
        """Ask pip, which reaches an index in every way that installers do. uv lists no versions."""
        question = ("index", "versions", "transformers", "--pre", "--ignore-requires-python", "-vv")
        command = (*PIP, *question, "--only-binary=:all:", "--retries=1", "--timeout=15")
        # pip's further sources are none of uv's, so what they hold could not be installed.
        alone = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}
        alone["PIP_CERT"] = os.environ.get("SSL_CERT_FILE") or os.environ.get("PIP_CERT", "")
        answer = run_tool("list the releases", *command, environment=alone | self.for_pip).decode()
        (available,) = re.findall(r"^Available versions: (.*)", answer, re.MULTILINE)
        yanked = re.findall(r"link: yanked .*?/transformers-([^-/]+)-\S+\.whl", answer)
        return dict.fromkeys(yanked, True) | dict.fromkeys(available.split(", "), False)
