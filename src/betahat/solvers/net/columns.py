"""Standardised predictors, dense or sparse, with a row of the array for each of them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat import parallel
from betahat.arrays import Array, Floats, Ints, Mask
from betahat.jit import Kernel
from betahat.lazy import cached_property
from betahat.solvers.net.thin import thin_product

_NUMBERS_AT_ONCE = 250_000
# So many rows, for each of several lambdas, stay in the cache.
_MOST_ROWS = 4_000
_MOST_UNCOMPILED = 5_000
# Up to this many rows, single precision screens columns well enough, in half the memory traffic.
_SINGLE_PRECISION_ROWS = 5_000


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


def length(scores: Floats, weights: Floats) -> Floats:
    """For each row of `scores`, the most that its product with a standardised column can be."""
    return np.asarray(np.sqrt(np.vecdot(scores, scores / weights))[:, None])


class Chunk(NamedTuple):
    rows: slice
    # Dense, or a CSC array.
    matrix: Any
    # SciPy is slow to make this.
    transposed: Any


@Kernel
def _add_products(
    starts: Ints, columns: Ints, values: Floats, weights: Floats, first: int, out: Floats
) -> None:
    """Add each sparse row's products to the lower triangle, whose rows from `first` on are `out`."""
    for i in range(len(weights)):
        for k in range(starts[i], starts[i + 1]):
            if columns[k] >= first:
                sums, value = out[columns[k] - first], weights[i] * values[k]
                for other in range(starts[i], k + 1):
                    sums[np.uint32(columns[other])] += value * values[other]


@dataclass(frozen=True, eq=False)
class Columns:
    # An array, or a SciPy CSR array. The first row is the constant.
    matrix: Any

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.matrix, np.ndarray)

    def take(self, columns: Ints) -> "Columns":
        return Columns(self.matrix[columns])

    def gram(self, weights: Floats, first: int = 0) -> Floats:
        """The weighted products of the columns from `first` on with all of them."""
        if self.is_sparse:
            lower = np.zeros((len(self) - first, len(self)))
            add = _add_products if self.matrix.nnz < _MOST_UNCOMPILED else _add_products.compiled
            for rows, part, _ in self.chunks:
                add(part.indptr, part.indices, part.data, weights[rows], first, lower)
            lower[:, first:] += np.tril(lower[:, first:], -1).T
            return lower
        if first:
            return np.asarray((self.matrix[first:] * weights) @ self.matrix.T)

        def work(chunk: Chunk) -> Floats:
            rooted = chunk.matrix * np.sqrt(weights[chunk.rows])
            return np.asarray(rooted @ rooted.T)

        return self.total(work)

    def total(self, work: Callable[[Chunk], Floats]) -> Floats:
        """The sum of `work` over runs of rows."""
        return parallel.fold(work, self.chunks, operator.iadd)

    @cached_property
    def chunks(self) -> list[Chunk]:
        if self.is_sparse:  # A chunk must be worth the sum over every column that follows it.
            matrix, size = self.matrix.tocsc(), max(_MOST_ROWS, len(self))
        else:
            matrix, size = self.matrix, min(max(_NUMBERS_AT_ONCE // len(self), 2_000), _MOST_ROWS)
        runs = parallel.runs(matrix.shape[1], size)
        parts = [matrix[:, rows] for rows in runs] if len(runs) > 1 else [matrix]
        return [Chunk(rows, part, part.T) for rows, part in zip(runs, parts, strict=True)]

    @cached_property
    def _single(self) -> Array | None:
        is_worthwhile = not self.is_sparse and self.matrix.shape[1] <= _SINGLE_PRECISION_ROWS
        return self.matrix.astype(np.float32) if is_worthwhile and self.matrix.size > 200_000 else None

    def screen(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Each column's product with each row of `scores`, and a bound on its rounding error."""
        if self._single is None:
            return thin_product(scores, self.matrix.T), np.zeros((len(scores), 1))
        size = length(scores, weights) + 1e-300
        products = thin_product((scores / size).astype(np.float32), self._single.T)
        return products * size, (len(weights) + 2) * 2.0**-24 * size

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}


def full_columns_centred(matrix: Any) -> tuple[Any, Floats]:
    """Sparse columns × rows, and what was taken from each. Only one without zeros can lie far from zero."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    counts = np.diff(matrix.indptr)
    shift = np.where(counts == matrix.shape[1], matrix.sum(axis=1) / matrix.shape[1], 0.0)
    matrix.data -= np.repeat(shift, counts)
    return matrix, shift


def standardised(matrix: Any, weights: Floats, intercept: bool) -> tuple[Columns, Scaling]:
    """A private copy of columns × rows, under weights that sum to one. Sparse columns are not centred."""
    if not isinstance(matrix, np.ndarray):
        from scipy import sparse

        shifted, shift = full_columns_centred(matrix)
        rest, square = shifted @ weights, (shifted * shifted) @ weights
        scaling = Scaling.of(shift + rest, square - rest * rest, 1e-13 * square, intercept, centre=shift)
        matrix = shifted if intercept else matrix
        ones = sparse.csr_array(np.full((1, len(weights)), float(intercept)))
        rescaled = sparse.diags_array(1 / scaling.scale) @ matrix
        return Columns(sparse.csr_array(sparse.vstack([ones, rescaled], format="csr"))), scaling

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

    runs = parallel.runs(len(matrix), max(_NUMBERS_AT_ONCE // 4 // len(weights), 4))
    pieces = parallel.each(work, runs, threaded=matrix.size > 2 * _NUMBERS_AT_ONCE)
    return Columns(out), Scaling(*map(np.concatenate, zip(*pieces, strict=True)))
