"""The maths, written from the papers on plain torch operations, in float64 by default."""
