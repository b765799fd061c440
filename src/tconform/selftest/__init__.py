"""Tests of the suites themselves: planted faults, and real faults of past releases."""
