"""Spline and polynomial bases: learned once, then evaluated row by row."""
