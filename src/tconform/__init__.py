"""A conformance suite and regression harness across Hugging Face transformers versions."""
