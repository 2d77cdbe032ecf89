"""Standardised predictors, dense or sparse, with a row of the array for each of them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.linalg.gram import weighted_gram
from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.jit import Kernel
from betahat.support.lazy import cached_property

NUMBERS_AT_ONCE = 250_000
# With fewer non-zeros, the work on sparse columns does not repay loading Numba.
_FEWEST_COMPILED = 5_000
# So many rows, for each of several lambdas, stay in the cache.
_MOST_ROWS = 4_000
# Up to this many rows, single precision screens columns well enough, in half the memory traffic.
_SINGLE_PRECISION_ROWS = 5_000


def product(rows: Floats, matrix: Any) -> Floats:
    """rows @ matrix, laid out by rows, which SciPy's product with a sparse matrix is not."""
    return np.ascontiguousarray(rows @ matrix)


class Chunk(NamedTuple):
    """Every column's values in a run of the data's rows."""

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

    @property
    def is_compiled(self) -> bool:
        """Whether they are sparse, and many enough to be worth compiled loops."""
        return self.is_sparse and self.matrix.nnz >= _FEWEST_COMPILED

    @cached_property
    def by_rows(self) -> Any:
        return self.matrix.tocsc()

    def take(self, columns: Ints) -> "Columns":
        return Columns(self.matrix[columns])

    def gram(self, weights: Floats, first: int = 0) -> Floats:
        """The weighted products of the columns from `first` on with all of them."""
        if self.is_sparse:
            lower = np.zeros((len(self) - first, len(self)))
            add = _add_products.compiled if self.is_compiled else _add_products
            add(self.by_rows.indptr, self.by_rows.indices, self.by_rows.data, weights, first, lower)
            lower[:, first:] += np.tril(lower[:, first:], -1).T
            return lower
        if first:
            return np.asarray((self.matrix[first:] * weights) @ self.matrix.T)
        return self.total(lambda chunk: weighted_gram(chunk.matrix, weights[chunk.rows]))

    def total(self, work: Callable[[Chunk], Floats]) -> Floats:
        """The sum of `work` over runs of rows."""
        return parallel.fold(work, self.chunks, operator.iadd)

    @cached_property
    def chunks(self) -> list[Chunk]:
        if self.is_sparse:  # A chunk must be worth the sum over every column that follows it.
            matrix, size = self.by_rows, max(_MOST_ROWS, len(self))
        else:
            matrix, size = self.matrix, min(max(NUMBERS_AT_ONCE // len(self), 2_000), _MOST_ROWS)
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
            return product(scores, self.matrix.T), np.zeros((len(scores), 1))
        # By Cauchy-Schwarz, no product with a standardised column is larger.
        size = np.sqrt(np.vecdot(scores, scores / weights))[:, None] + 1e-300
        products = (scores / size).astype(np.float32) @ self._single.T
        return products * size, (len(weights) + 2) * 2.0**-24 * size

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}
