"""Helpers that work the same on every release.

Reproducers carry copies of the ones that they call, so these use nothing of tconform's but each
other and a few plain functions, such as `seeded_weight`.
"""
