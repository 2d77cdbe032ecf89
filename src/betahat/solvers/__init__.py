"""Numerical methods for the models: arrays in, arrays out."""
