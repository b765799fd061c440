"""Runs beside a build. The only code that imports transformers."""
