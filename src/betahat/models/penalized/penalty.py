"""The penalty matrix, from the forms in which a caller may give it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.arrays import Floats
from betahat.data.table import read_matrix
from betahat.design.design import Design
from betahat.errors import BetahatError
from betahat.linalg.spectrum import Split
from betahat.models.penalty_weights import column_weights


def read_penalty(given: Any, design: Design) -> Floats:
    width = design.width
    given = given.toarray() if hasattr(given, "toarray") else given
    if given is None or not hasattr(given, "__len__") or isinstance(given, str):
        raise BetahatError(
            f'penalty must be a matrix, its diagonal, or a dict such as {{"g": 1}}; got {given!r}.'
        )
    if isinstance(given, Mapping) or not np.ndim(next(iter(np.asarray(given, dtype=object)), 0)):
        matrix: Floats = np.diag(
            column_weights(given, "penalty", width, lambda: design.term_columns, default=0.0)
        )
    elif (matrix := read_matrix(given, "penalty")).shape != (width, width):
        raise BetahatError(
            f"penalty must be {width:,} × {width:,}, a row for each of the model's columns"
            f"{' with the intercept' * design.terms.intercept}, but is {matrix.shape[1]:,} × {len(matrix):,}."
        )
    if not np.isfinite(matrix).all():
        raise BetahatError("penalty must be finite. To force coefficients to zero, use lam=inf.")
    if (gaps := np.abs(matrix - matrix.T)).max(initial=0.0) > 1e-10 * np.abs(matrix).max(initial=0.0):
        row, column = (design.names[j] for j in np.unravel_index(gaps.argmax(), gaps.shape))
        raise BetahatError(f"penalty must be symmetric, but its two entries for {row} and {column} differ.")
    matrix = (matrix + matrix.T) / 2
    if (matrix.diagonal() < 0).any() or Split.of(matrix).least < -1e-8:
        raise BetahatError("penalty must be positive semidefinite, but it is negative for some coefficients.")
    return matrix
