"""Tools for contributors, which nox runs. They are not in the wheel."""
