"""Fits with a quadratic penalty."""
