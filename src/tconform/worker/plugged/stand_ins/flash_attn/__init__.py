"""A pure-torch stand-in for flash_attn, written from its documented behaviour."""

from importlib import import_module
from typing import Any

__version__ = "2.6.3"


def __getattr__(name: str) -> Any:
    # Not sooner: transformers imports this package just to read its version, which is no use of it.
    if name == "__all__" or name.startswith("flash_attn_"):
        interface = import_module(".flash_attn_interface", __name__)
        return interface if name == "flash_attn_interface" else getattr(interface, name)
    raise AttributeError(f"the stand-in for flash_attn has no {name}")
