"""Factorisations that take columns in order and skip the dependent ones, as R does.

LAPACK's rank-revealing routines reorder the columns instead. So these try the plain routine and,
where it meets a dependent column, split the problem in two. They use NumPy's LAPACK alone, because
importing SciPy's takes longer than most fits.
"""

from contextlib import suppress

import numpy as np

from betahat.linalg.gram import gram_of
from betahat.support.arrays import Floats

_SMALL = 48


def invert_upper(triangle: Floats) -> Floats:
    """The inverse of an upper triangle. Rows and columns with a zero on the diagonal come out zero."""
    size = len(triangle)
    if np.count_nonzero(triangle.diagonal()) < size:
        kept = np.flatnonzero(triangle.diagonal())
        inverse = np.zeros((size, size))
        inverse[kept[:, None], kept] = invert_upper(triangle[kept[:, None], kept])
        return inverse
    if size <= _SMALL:
        # Elimination finds nothing to do in a triangle, so this is back substitution.
        return np.linalg.inv(triangle)
    half = size // 2
    inverse = np.zeros((size, size))
    inverse[:half, :half] = top = invert_upper(triangle[:half, :half])
    inverse[half:, half:] = bottom = invert_upper(triangle[half:, half:])
    inverse[:half, half:] = -(top @ triangle[:half, half:]) @ bottom
    return inverse


def ordered_cholesky(gram: Floats, floor: Floats) -> Floats:
    """The upper triangle R with R'R = gram. A row whose diagonal is not above `floor` is zero."""
    size = len(gram)
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(gram)
        if np.count_nonzero(lower.diagonal() > floor) == size:
            return lower.T
    triangle = np.zeros((size, size))
    if (gram.diagonal() > floor**2).any() and size > 1:
        half = size // 2
        triangle[:half, :half] = top = ordered_cholesky(gram[:half, :half], floor[:half])
        kept = np.flatnonzero(top.diagonal())
        # Reversing both axes makes the system upper triangular, which `solve` does not pivot.
        flipped = top[kept[::-1, None], kept[::-1]].T
        triangle[kept[::-1], half:] = edge = np.linalg.solve(flipped, gram[kept[::-1], half:])
        triangle[half:, half:] = ordered_cholesky(gram[half:, half:] - edge.T @ edge, floor[half:])
    return triangle


def r_factor(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def quick_r_factor(rows: Floats) -> Floats:
    """The R factor of the transpose: from the Gram matrix if that keeps ten digits, else by reflections."""
    if rows.shape[1] > 2_000:
        with suppress(np.linalg.LinAlgError):
            gram = gram_of(rows)
            triangle = np.linalg.cholesky(gram).T
            if (gram.diagonal() @ invert_upper(triangle) ** 2 < 1e6).all():
                return triangle
    return r_factor(rows.T)


def ordered_basis(columns: Floats, floor: Floats) -> Floats:
    """Orthonormal columns that span the same leading subspaces, with zeros for the dependent ones."""
    height, width = columns.shape
    if not columns.size:
        return columns
    if width <= height:
        basis, triangle = np.linalg.qr(columns)
        if (np.abs(triangle.diagonal()) > floor).all():
            return basis
    if width == 1 or (np.linalg.norm(columns, axis=0) <= floor).all():
        return np.zeros_like(columns)
    half = width // 2
    left = ordered_basis(columns[:, :half], floor[:half])
    rest = columns[:, half:]
    for _ in range(2):  # Projecting twice restores the orthogonality that cancellation costs.
        rest = rest - left @ (left.T @ rest)
    return np.hstack([left, ordered_basis(rest, floor[half:])])
