"""Run the suites through a user's plug-in."""
