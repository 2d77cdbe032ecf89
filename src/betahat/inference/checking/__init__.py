"""Checks of a fit: its influential rows, its assumptions, and its predictions for new rows."""
