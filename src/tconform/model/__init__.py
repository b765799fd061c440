"""Our own description of a tiny model, and its spelling as a transformers config."""
