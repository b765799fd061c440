"""Explain a finding: a small case, a reproducer, where it goes wrong, and the suspects."""
