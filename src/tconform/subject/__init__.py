"""Runs beside the transformers under test. Nothing else imports it."""
