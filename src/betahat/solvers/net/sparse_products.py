"""Products of sparse columns with a vector for each of many lambdas. Importing this module loads Numba.

SciPy takes several times as long, because it does not use vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.support.arrays import Array, Floats, Ints
from betahat.support.jit import Kernel
from betahat.support.jit.lanes import LANES, as_table, load, store, table


class Lines(NamedTuple):
    """The rows of a CSR array or the columns of a CSC one."""

    starts: Ints
    places: Ints
    values: Array

    @staticmethod
    def of(matrix: Any) -> "Lines":
        # Unsigned indices spare the compiled loops their test for negative ones.
        places = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return Lines(matrix.indptr.astype(np.uint64), places, matrix.data)


@Kernel
def _add_product(starts: Ints, places: Ints, values: Floats, gathers: bool, x: Floats, out: Floats) -> None:
    """Add to the table `out` the product of the lines, or else of their transpose, with the table `x`."""
    for i in range(len(starts) - 1):
        if gathers:
            total = load(out, i)
            for k in range(starts[i], starts[i + 1]):
                total = total + values[k] * load(x, places[k])
            store(out, i, total)
        else:
            for k in range(starts[i], starts[i + 1]):
                store(out, places[k], load(out, places[k]) + values[k] * load(x, i))


def product(rows: Floats, matrix: Any) -> Floats:
    """rows @ matrix, for a CSR or CSC array."""
    if len(rows) > LANES:
        return np.concatenate([product(rows[k : k + LANES], matrix) for k in range(0, len(rows), LANES)])
    out = table(matrix.shape[1], np.float64)
    _add_product.compiled(*Lines.of(matrix), matrix.format == "csc", as_table(rows, np.float64), out)
    return np.ascontiguousarray(out.T[: len(rows)])
