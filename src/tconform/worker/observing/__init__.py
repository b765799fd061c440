"""Look closely at one failing case, so that it can be explained."""
