"""Kernel smoothing on arrays."""
