"""Cases, and the Hypothesis strategies that draw them. No case depends on the subject."""
