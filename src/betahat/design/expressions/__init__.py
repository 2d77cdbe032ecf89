"""The values of the R expressions inside a formula, and what they learn from the data."""
