"""Searches for the best subsets of *units*: single columns, or groups that enter and leave together."""
