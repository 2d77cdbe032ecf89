"""Gram matrices that are mostly zeros, as a large factor's is. Importing this module loads Numba."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from betahat.solvers.net.columns import Columns
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import load, store, table

# With more products than this for each value, summing them costs more than sweeping the rows.
_MOST_PRODUCTS = 12


class Lines(NamedTuple):
    """The rows of a CSR array or the columns of a CSC one, as plain arrays for a kernel."""

    starts: Ints
    places: Ints
    values: Array

    @staticmethod
    def of(matrix: Any) -> "Lines":
        # Unsigned indices spare the compiled loops their test for negative ones.
        places = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return Lines(matrix.indptr.astype(np.uint64), places, matrix.data)


@Kernel
def _find_pairs(columns: Lines, rows: Lines, cursors: Ints, slots: Ints, latest: Ints, pairs: Ints) -> int:
    """Number the pairs of columns that share a row. Returns their count, or 0 if `pairs` is too short.

    Each row's products get their pairs' numbers in `slots`, from its cursor on.
    """
    count = 0
    for j in range(len(latest)):
        first = count
        for entry in range(columns.starts[j], columns.starts[j + 1]):
            i = columns.places[entry]
            for k in range(rows.starts[i], rows.starts[i + 1]):
                other = rows.places[k]
                if other > j:
                    break
                if latest[other] < first:
                    if count == len(pairs):
                        return 0
                    latest[other], pairs[count, 0], pairs[count, 1] = count, j, other
                    count += 1
                slots[cursors[i]] = latest[other]
                cursors[i] += 1
    return count


@Kernel
def _add_products(starts: Ints, values: Floats, slots: Ints, weights: Floats, out: Floats) -> None:
    done = 0
    for i in range(len(weights)):
        weight = load(weights, i)
        for k in range(starts[i], starts[i + 1]):
            weighted = load(values, k) * weight
            for other in range(starts[i], k + np.uint64(1)):
                store(out, slots[done], load(out, slots[done]) + load(values, other) * weighted)
                done += 1


@dataclass(frozen=True, eq=False)
class SparseGram:
    """Where the products of some columns go, whatever the rows' weights."""

    _rows: Lines
    _slots: Ints
    _count: int
    # A symmetric CSR array of each pair's number. Only the pairs that share a row are stored.
    pattern: Any
    # Each column's pair with itself. A column of zeros has a spare number.
    diagonal: Ints

    @staticmethod
    def of(columns: Columns, most_pairs: int) -> "SparseGram | None":
        """None if more pairs of columns share a row, or if a row holds too many."""
        width, lengths = len(columns), np.diff(columns.by_rows.indptr).astype(np.int64)
        ends = np.cumsum(products := lengths * (lengths + 1) // 2)
        if ends[-1] > _MOST_PRODUCTS * columns.matrix.nnz:
            return None
        rows, slots = Lines.of(columns.by_rows), np.empty(ends[-1], np.uint32)
        pairs = np.empty((most_pairs, 2), np.int32)
        count = _find_pairs.compiled(
            Lines.of(columns.matrix), rows, ends - products, slots, np.full(width, -1), pairs
        )
        if not count:
            return None
        (one, other), numbers = pairs[:count].T, np.arange(count)
        is_off, diagonal = one != other, np.full(width, count)
        diagonal[one[~is_off]] = numbers[~is_off]
        places = np.append(one, other[is_off]), np.append(other, one[is_off])
        pattern = sparse.coo_array((np.append(numbers, numbers[is_off]), places), (width, width)).tocsr()
        return SparseGram(rows, slots, count, pattern, diagonal)

    def sums(self, weights: Floats) -> Floats:
        """A table with a row for each pair's number, from one vector of weights or one for each lane."""
        out: Floats = table(self._count + 1, np.float64)
        _add_products.compiled(self._rows.starts, self._rows.values, self._slots, weights.T, out)
        return out

    def matrix(self, weights: Floats) -> Any:
        pattern = self.pattern
        return sparse.csr_array(
            (self.sums(weights)[pattern.data, 0], pattern.indices, pattern.indptr), pattern.shape
        )
