"""Tiny models: their specs, the reference's descriptions, and their configs."""
