"""The published history of every release, and the advice that follows from it."""
