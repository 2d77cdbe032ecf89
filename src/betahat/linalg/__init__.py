"""Least squares on blocks of rows: arrays in, arrays out."""
