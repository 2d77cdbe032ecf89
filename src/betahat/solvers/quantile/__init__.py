"""Exact quantile regression: interior point and simplex methods, on the few rows that matter."""
