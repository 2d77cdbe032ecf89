"""Choosing the smoothing parameters of an additive model, and testing its smooths."""
