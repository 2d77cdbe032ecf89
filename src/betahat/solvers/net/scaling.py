"""The user's predictors as the solver's standardised columns."""

from typing import Any, NamedTuple

import numpy as np

from betahat.solvers.net.columns import NUMBERS_AT_ONCE, Columns
from betahat.support import parallel
from betahat.support.arrays import Floats, Mask


class Scaling(NamedTuple):
    """The solver's column is (x - centre) / scale. It is zero where the column is not `usable`."""

    centre: Floats
    scale: Floats
    # What `standardize` divides by: the standard deviation or, for a constant, its size.
    spread: Floats
    usable: Mask

    @staticmethod
    def of(
        mean: Floats,
        variance: Floats,
        rounding: Floats | float,
        intercept: bool,
        centre: Floats | None = None,
    ) -> "Scaling":
        is_constant = variance <= rounding + (1e-14 * mean) ** 2
        variance = np.where(is_constant, 0.0, variance)
        usable = ~is_constant if intercept else ~is_constant | (mean * mean > rounding)
        centre = np.zeros_like(mean) if not intercept else mean if centre is None else centre
        scale = np.where(usable, np.sqrt(variance + (mean - centre) ** 2), np.inf)
        return Scaling(centre, scale, np.where(is_constant, np.abs(mean), np.sqrt(variance)), usable)


def full_columns_centred(matrix: Any) -> tuple[Any, Floats]:
    """Sparse columns × rows, and what was taken from each. Only one without zeros can lie far from zero."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    counts = np.diff(matrix.indptr)
    shift = np.where(counts == matrix.shape[1], matrix.sum(axis=1) / matrix.shape[1], 0.0)
    matrix.data -= np.repeat(shift, counts)
    return matrix, shift


def _standardised_sparse(matrix: Any, weights: Floats, intercept: bool) -> tuple[Columns, Scaling]:
    from scipy import sparse

    shifted, shift = full_columns_centred(matrix)
    rest, square = shifted @ weights, shifted.power(2) @ weights
    scaling = Scaling.of(shift + rest, square - rest * rest, 1e-13 * square, intercept, centre=shift)
    kept, ones = shifted if intercept else matrix, len(weights) * intercept
    index = np.int32 if kept.nnz + ones < 2**31 else np.int64
    values = np.append(np.ones(ones), kept.data * np.repeat(1 / scaling.scale, np.diff(kept.indptr)))
    rows = np.concatenate([np.arange(ones), kept.indices], dtype=index)
    starts = np.append(0, kept.indptr.astype(np.int64) + ones).astype(index)
    whole = sparse.csr_array((values, rows, starts), (len(starts) - 1, len(weights)))
    whole.sum_duplicates()
    whole.eliminate_zeros()
    return Columns(whole), scaling


def standardised(matrix: Any, weights: Floats, intercept: bool) -> tuple[Columns, Scaling]:
    """A private copy of columns × rows, under weights that sum to one. Sparse columns are not centred."""
    if not isinstance(matrix, np.ndarray):
        return _standardised_sparse(matrix, weights, intercept)
    out = np.empty((len(matrix) + 1, len(weights)))
    out[0], is_even = intercept, weights.min() == weights.max()

    def work(columns: slice) -> Scaling:
        part = out[1:][columns]
        first = matrix[columns, 0]
        np.subtract(matrix[columns], first[:, None], out=part)  # A constant is then exactly zero.
        rest = part @ weights
        part -= rest[:, None]
        variance = np.vecdot(part, part) * weights[0] if is_even else (part * part) @ weights
        scaling = Scaling.of(first + rest, variance, 0.0, intercept)
        np.multiply(part if intercept else matrix[columns], 1 / scaling.scale[:, None], out=part)
        return scaling

    runs = parallel.runs(len(matrix), max(NUMBERS_AT_ONCE // 2 // len(weights), 4))
    pieces = parallel.each(work, runs, threaded=matrix.size > 2 * NUMBERS_AT_ONCE)
    return Columns(out), Scaling(*map(np.concatenate, zip(*pieces, strict=True)))
