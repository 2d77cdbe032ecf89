"""Comparisons that many tests share."""

import numpy as np
from r_answers import digest


def assert_close(actual, expected, rtol=1e-9):
    """Agreement to `rtol` of the largest expected value, in the same shape and with the same NaNs."""
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * largest, strict=True)


def assert_table(table, expected, rtol=1e-8):
    """Each of the `expected` columns is in `table`, and agrees with it cell by cell."""
    for name, values in expected.items():
        if isinstance(values[0], str):
            assert list(table[name]) == list(values)
        else:
            actual, values = np.asarray(table[name], dtype=float), np.asarray(values, dtype=float)
            np.testing.assert_allclose(actual, values, rtol=rtol, err_msg=name, strict=True)


def assert_design(matrix, expected):
    """A model matrix is what R's `design` describes."""
    assert matrix.columns == expected["names"]
    assert matrix.height == expected["rows"]
    values = matrix.to_numpy()
    size = np.abs(values).sum(axis=0) + 1e-3
    np.testing.assert_allclose(digest(values) / size, expected["digest"] / size, rtol=0, atol=1e-10)
