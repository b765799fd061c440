"""Outcomes, their differences, and what blocks. Needs neither torch nor a build."""
