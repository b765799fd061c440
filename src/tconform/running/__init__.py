"""Run checks on builds: workers, their pool, and the store of results."""
