"""Products of a few rows with a large matrix."""

from typing import Any

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.jit import Kernel, add_four_at, pick

# OpenBLAS copies both factors into its own layout, unless a product has at most this many
# multiplications and, with a transposed factor, this many results. With few rows the copy takes longest.
_MULTIPLICATIONS = 1_000_000
_RESULTS = 1_200


@Kernel
def _add_sparse(starts: Ints, others: Ints, values: Floats, gathers: bool, x: Floats, out: Floats) -> None:
    """Add to the rows of `out` those of `x`, each times a value of the sparse matrix."""
    count, source, target = x.shape[1], x.reshape(-1), out.reshape(-1)
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            to, at = (i * count, others[k] * count) if gathers else (others[k] * count, i * count)
            for t in range(0, count, 4):
                j = at + t
                four = pick(source, j), pick(source, j + 1), pick(source, j + 2), pick(source, j + 3)
                add_four_at(target, to + t, values[k], four)


def _with_sparse(rows: Floats, matrix: Any) -> Floats:
    if rows.ndim == 1 or not Kernel.is_compiling():
        return np.ascontiguousarray(rows @ matrix)
    # SciPy takes several times as long, because it does not use vector instructions.
    x, out = (np.zeros((size, len(rows) + -len(rows) % 4)) for size in matrix.shape)
    x[:, : len(rows)] = rows.T
    _add_sparse(matrix.indptr, matrix.indices, matrix.data, matrix.format == "csc", x, out)
    return np.ascontiguousarray(out.T[: len(rows)])


def thin_product(rows: Any, matrix: Any) -> Any:
    """rows @ matrix, taken a slab of the matrix's columns at a time. It may be a CSR or CSC array."""
    if not isinstance(matrix, np.ndarray):
        return _with_sparse(rows, matrix)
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
