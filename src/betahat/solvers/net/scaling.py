"""The user's predictors as the solver's standardised columns."""

from typing import Any, NamedTuple

import numpy as np

from betahat.solvers.net.columns import NUMBERS_AT_ONCE, Columns
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask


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


def in_reading_order(matrix: Any) -> tuple[Any, Ints]:
    """Sparse columns × rows with like rows together, and the rows' order.

    A pass then finds a level's sums in the cache, and the processor foresees where each row ends.
    """
    by_rows = matrix.tocsc()
    last = np.append(by_rows.indices, 0)[by_rows.indptr[1:] - 1]
    lengths = np.minimum(np.diff(by_rows.indptr), 255).astype(np.int64)
    # The row's own number breaks ties, which is quicker than a stable sort.
    order = np.sort((lengths * matrix.shape[0] + last) * len(last) + np.arange(len(last))) % len(last)
    return by_rows[:, order].tocsr(), order


def _standardised_sparse(matrix: Any, weights: Floats, intercept: bool) -> tuple[Columns, Scaling]:
    from scipy import sparse

    shifted, shift = full_columns_centred(matrix)
    rest, square = shifted @ weights, shifted.power(2) @ weights
    scaling = Scaling.of(shift + rest, square - rest * rest, 1e-13 * square, intercept, centre=shift)
    own, ones = shifted if intercept else matrix, len(weights) * intercept
    index = np.int32 if own.nnz + ones < 2**31 else np.int64
    values = np.append(np.ones(ones), own.data * np.repeat(1 / scaling.scale, np.diff(own.indptr)))
    rows = np.concatenate([np.arange(ones), own.indices], dtype=index)
    starts = np.append(0, own.indptr.astype(np.int64) + ones).astype(index)
    whole = sparse.csr_array((values, rows, starts), (len(starts) - 1, len(weights)))
    whole.sum_duplicates()
    whole.eliminate_zeros()
    return Columns(whole), scaling


def standardised(matrix: Any, weights: Floats, intercept: bool) -> tuple[Columns, Scaling]:
    """A private copy of columns × rows, under weights that sum to one. Sparse columns are not centred."""
    if not isinstance(matrix, np.ndarray):
        return _standardised_sparse(matrix, weights, intercept)
    out = np.empty((len(matrix) + 1, len(weights)))
    out[0] = intercept

    def work(columns: slice) -> Scaling:
        own = out[1:][columns]
        own[:] = matrix[columns]
        first = own[:, 0].copy()
        own -= first[:, None]  # A constant is then exactly zero.
        rest = own @ weights
        own -= rest[:, None]
        scaling = Scaling.of(first + rest, (own * own) @ weights, 0.0, intercept)
        if not intercept:
            own[:] = matrix[columns]
        own *= 1 / scaling.scale[:, None]
        return scaling

    runs = parallel.runs(len(matrix), max(NUMBERS_AT_ONCE // 4 // len(weights), 4))
    pieces = parallel.each(work, runs, threaded=matrix.size > 2 * NUMBERS_AT_ONCE)
    return Columns(out), Scaling(*map(np.concatenate, zip(*pieces, strict=True)))
