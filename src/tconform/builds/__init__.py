"""From what a user types to a verified folder that holds transformers."""
