"""A pure-torch stand-in for flash_attn, written from its documented behaviour."""

from .flash_attn_interface import *  # noqa: F403

__version__ = "2.6.3"
