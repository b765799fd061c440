"""One module for each command. Each has a `run(options)` that returns the exit code."""
