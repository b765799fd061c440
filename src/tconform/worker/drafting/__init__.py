"""Draft tiny models of any architecture, from what its config class declares."""
