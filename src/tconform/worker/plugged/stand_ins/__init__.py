"""Packages that a plug-in may import where the real ones need a GPU."""
