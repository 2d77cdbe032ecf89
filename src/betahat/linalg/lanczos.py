"""A symmetric matrix's eigenpairs of greatest size, from its products alone.

The block Lanczos method with full reorthogonalisation (Golub and Underwood, 1977). It suits eigenvalues
that fall quickly, and finds as many copies of a repeated one as a block has vectors.
"""

from collections.abc import Callable

import numpy as np

from betahat.support.arrays import Floats

# Up to this many rows for each eigenvector that is wanted, it is as quick to find them all.
_ROWS_FOR_ALL = 8
_ROUNDING = 1e-16


def _largest(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    chosen = np.sort(np.argsort(-np.abs(values))[:count])[::-1]
    return values[chosen], vectors[:, chosen]


def _orthonormal(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows, and the matrix that makes the given ones of them."""
    if len(rows) == 1:
        length = np.sqrt(rows @ rows.T)
        return rows / length, length
    basis, triangle = np.linalg.qr(rows.T)
    return basis.T, triangle.T


def leading_eigenpairs(
    product: Callable[[Floats], Floats], size: int, count: int, block: int
) -> tuple[Floats, Floats]:
    """From the highest eigenvalue to the lowest. `product` multiplies some rows by the matrix."""
    if size > _ROWS_FOR_ALL * count:
        most = min(size, 4 * count + 40 * block)
        basis, projected = np.empty((most, size)), np.zeros((most, most))
        basis[:block] = _orthonormal(np.random.default_rng(0).standard_normal((block, size)))[0]
        for end in range(block, most - block, block):
            known, new = basis[:end], product(basis[end - block : end])
            projected[end - block : end, :end] = shares = new @ known.T
            new, lengths = _orthonormal(new - shares @ known)
            # A second projection removes what cancellation left, and seldom changes the lengths.
            new = new - (left := new @ known.T) @ known
            basis[end : end + block] = new if np.vdot(left, left) < 1e-16 else _orthonormal(new)[0]
            # Each further vector in a block delays convergence by about seven.
            if end >= 1.6 * count + 7 * block and end % 4 == 0:
                values, vectors = _largest(projected[:end, :end], count)
                # An eigenvalue that is lost in the largest one's rounding never settles.
                allowed = max(1e-9 * np.abs(values).min(), _ROUNDING * np.abs(values).max())
                if np.abs(vectors[-block:].T @ lengths).max() <= allowed:
                    return values, known.T @ vectors
    return _largest(product(np.eye(size)), count)
