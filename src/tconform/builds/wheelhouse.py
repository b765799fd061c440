"""Fill a folder with every wheel that a machine without an index needs, torch aside."""

import json
import zipfile
from importlib.metadata import Distribution, PathDistribution, distribution
from pathlib import Path

from packaging.version import Version

from tconform.builds import overlays
from tconform.builds.index import Index
from tconform.builds.programs import PIP, run_tool
from tconform.support.errors import Unusable


def fill(
    folder: Path, releases: list[Version], python: str | None, platforms: list[str], index: Index
) -> None:
    target = [f"--python-version={python}"] if python else []
    target += [f"--platform={platform}" for platform in platforms]

    def download(requirements: list[str], *options: str) -> None:
        command = (
            *PIP,
            "download",
            "--only-binary=:all:",
            "--dest",
            str(folder),
            *target,
            *options,
        )
        run_tool(
            f"download {' '.join(requirements)}", *command, *requirements, environment=index.for_pip
        )

    ours = distribution("tconform")
    run_tool(
        "build tconform's wheel", *PIP, "wheel", "--no-deps", "--wheel-dir", folder, _origin(ours)
    )
    download(overlays.without_extras(ours.requires or []))
    download(list(overlays.ACCELERATE), "--no-deps")
    needs = set()
    for version in releases:
        download([f"transformers=={version}"], "--no-deps")
        (wheel,) = folder.glob(f"transformers-{version}-*.whl")
        metadata = PathDistribution(zipfile.Path(wheel, f"transformers-{version}.dist-info/"))
        needs.add(tuple(overlays.without_extras(metadata.requires or [])))
    for requirements in needs:
        overlays.with_stand_ins(
            list(requirements), download, Version(python) if python else overlays.PYTHON
        )


def _origin(ours: Distribution) -> str:
    """Return what tconform was installed from, as pip would be told it (PEP 610)."""
    origin = json.loads(ours.read_text("direct_url.json") or "{}")
    if not origin:
        raise Unusable("this tconform does not record where it came from; run this in a checkout")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return str(origin["url"])
