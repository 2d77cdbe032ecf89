"""Fitting a model by passes over its rows: least squares, IRLS, and covariances."""
