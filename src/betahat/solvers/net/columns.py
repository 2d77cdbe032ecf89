"""Standardised predictors, dense or sparse, with a row of the array for each of them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from betahat.linalg.gram import weighted_gram
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel
from betahat.support.lazy import cached_property

NUMBERS_AT_ONCE = 250_000
# With fewer non-zeros, the work on sparse columns does not repay loading Numba.
_FEWEST_COMPILED = 5_000
# So many rows, for each of several lambdas, stay in the cache.
_MOST_ROWS = 4_000
# BLAS is up to twice as quick on slabs that are small enough for it not to copy them.
_SLABS, _NUMBERS_IN_SLAB = 8, 60_000
# Up to this many rows, single precision screens columns well enough.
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
    # Dense rows are multiplied in so many equal parts.
    slabs: int

    def _split(self, values: Floats) -> Floats:
        return values.reshape(len(values), self.slabs, -1).swapaxes(0, 1)

    def predict(self, b: Floats) -> Floats:
        if self.slabs == 1:
            return product(b, self.matrix)
        out = np.empty((len(b), self.matrix.shape[1]), b.dtype)
        np.matmul(b, self._split(self.matrix), out=self._split(out))
        return out

    def products(self, scores: Floats) -> Floats:
        """Each column's product with each row of `scores`."""
        if self.slabs == 1:
            return product(scores, self.transposed)
        by_rows = scores.T.copy().reshape(self.slabs, -1, len(scores))
        return np.asarray((self._split(self.matrix) @ by_rows).sum(axis=0).T)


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
        return Columns(self.matrix if np.array_equal(columns, np.arange(len(self))) else self.matrix[columns])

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
        starts = [_SLABS * run.start for run in parallel.runs(matrix.shape[1] // _SLABS, size // _SLABS)]
        chunks = []
        for start, stop in pairwise([*starts, matrix.shape[1]]):
            part = matrix[:, start:stop] if len(starts) > 1 else matrix
            is_split = not self.is_sparse and part.size > NUMBERS_AT_ONCE // 4
            chunks.append(
                Chunk(slice(start, stop), part, part.T, gcd(stop - start, _SLABS) if is_split else 1)
            )
        return chunks

    def _by_runs(self, work: Callable[[slice], Any]) -> None:
        """Do `work` on runs of dense columns."""
        parallel.each(work, parallel.runs(len(self), max(4 * NUMBERS_AT_ONCE // self.matrix.shape[1], 1)))

    @cached_property
    def single(self) -> "Columns":
        """Dense columns in single precision, whose products take half the time."""
        out = np.empty(self.matrix.shape, np.float32)
        self._by_runs(lambda run: np.copyto(out[run], self.matrix[run]))
        return Columns(out)

    def screen(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Each column's product with each row of `scores`, and a bound on its rounding error."""
        if self.is_sparse or len(weights) > _SINGLE_PRECISION_ROWS or self.matrix.size < NUMBERS_AT_ONCE:
            return product(scores, self.matrix.T), 0.0
        # By Cauchy-Schwarz, no product with a standardised column is larger.
        size = np.sqrt(np.vecdot(scores, scores / weights))[:, None] + 1e-300
        left, right = self.single.matrix, (scores / size).T.astype(np.float32, order="C")
        out, height = np.empty((len(scores), len(self))), _NUMBERS_IN_SLAB // len(weights)

        def work(run: slice) -> None:
            slabs, rest = np.split(left[run], [(run.stop - run.start) // height * height])
            products = (slabs.reshape(-1, height, len(weights)) @ right).reshape(-1, len(scores))
            np.multiply(np.concatenate([products, rest @ right]).T, size, out=out[:, run])

        self._by_runs(work)
        return out, (len(weights) + 2) * 2.0**-24 * size

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}
