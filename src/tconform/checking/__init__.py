"""What the suites are written with: traced calls, comparisons, and the running of one case."""
