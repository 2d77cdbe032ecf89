"""Distributions and links, on arrays."""
