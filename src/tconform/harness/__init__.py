"""Specs, environments, workers, results and their differences. Never imports transformers."""
