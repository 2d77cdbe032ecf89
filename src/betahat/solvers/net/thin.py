"""Products of a few rows with a large matrix."""

from typing import Any

import numpy as np

# OpenBLAS copies both factors into its own layout, unless a product has at most this many
# multiplications and, with a transposed factor, this many results. With few rows the copy takes longest.
_MULTIPLICATIONS = 1_000_000
_RESULTS = 1_200
# With fewer non-zeros, the work on sparse columns does not repay loading Numba.
FEWEST_COMPILED = 5_000


def thin_product(rows: Any, matrix: Any) -> Any:
    """rows @ matrix, taken a slab of the matrix's columns at a time. It may be a CSR or CSC array."""
    if not isinstance(matrix, np.ndarray):
        if rows.ndim == 1 or len(rows) == 1 or matrix.nnz < FEWEST_COMPILED:
            return np.ascontiguousarray(rows @ matrix)
        from betahat.solvers.net.sparse_products import product

        return product(rows, matrix)
    if rows.ndim == 1 or len(rows) == 1 or len(rows) * matrix.size < 100_000:
        return rows @ matrix
    (count, depth), width = rows.shape, matrix.shape[1]
    is_transposed = matrix.strides[0] < matrix.strides[1]
    slab = min(_MULTIPLICATIONS // rows.size, _RESULTS // count if is_transposed else width) // 8 * 8
    if not 8 <= slab < width:
        return rows @ matrix
    out, whole = np.empty((count, width), matrix.dtype), width - width % slab
    slabs = matrix[:, :whole].reshape(depth, -1, slab).swapaxes(0, 1)
    np.matmul(rows, slabs, out=out[:, :whole].reshape(count, -1, slab).swapaxes(0, 1))
    np.matmul(rows, matrix[:, whole:], out=out[:, whole:])
    return out
