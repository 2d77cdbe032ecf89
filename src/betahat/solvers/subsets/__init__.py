"""Searches for the best subsets of groups of columns, called units."""
