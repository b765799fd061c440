"""Plumbing that every layer uses: errors, files, the cache, settings and profiles."""
