"""A pure-torch stand-in for flash_attn, written from its documented behaviour."""

import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

DEFAULT_VERSION = "2.6.3"


def wanted_version() -> str:
    """Return the plug-in's `flash_attn_version`, even while the plug-in is still being imported."""
    if not (plugin := sys.modules.get("tconform_plugin")):
        return DEFAULT_VERSION
    source = Path(plugin.__file__ or "").read_bytes()
    stated = re.search(rb"""^flash_attn_version *= *["']([\w.]+)""", source, re.MULTILINE)
    return getattr(plugin, "flash_attn_version", stated[1].decode() if stated else DEFAULT_VERSION)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return wanted_version()
    # Not sooner: transformers imports this package just to read its version, which is no use of it.
    if name == "__all__" or name.startswith("flash_attn_"):
        interface = import_module(".flash_attn_interface", __name__)
        return interface if name == "flash_attn_interface" else getattr(interface, name)
    raise AttributeError(f"the stand-in for flash_attn has no {name}")
