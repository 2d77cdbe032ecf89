"""Thin-plate regression splines (Wood, 2003).

A thin-plate spline has a radial function at every point, and a polynomial that its penalty ignores. The
regression spline keeps the leading eigenvectors of the matrix E of those radial functions. In one variable
it is a natural cubic spline, so it is evaluated as one, and E is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb, factorial, gamma, pi

import numpy as np

from betahat.design.smooths.cubic import Cubic
from betahat.support import parallel
from betahat.support.arrays import Floats
from betahat.support.jit import Kernel, each_row

MOST_POINTS = 2_000
_DISTANCES_AT_ONCE = 65_536
_POINTS_FOR_A_THREAD = 512
# Up to this many points for each eigenvector that is wanted, it is as quick to find them all.
_POINTS_FOR_ALL = 8


def default_order(dimension: int) -> int:
    """The least order of derivative whose penalty gives a spline with a continuous slope."""
    return (dimension + 1) // 2 + 1


def polynomial_terms(dimension: int, order: int) -> int:
    return comb(order + dimension - 1, dimension)


def _monomials(points: Floats, order: int) -> Floats:
    choices = (
        list(choice)
        for degree in range(order)
        for choice in combinations_with_replacement(range(len(points)), degree)
    )
    return np.array([points[choice].prod(axis=0) for choice in choices])


@Kernel
def _add_squared_distances(squares: Floats, points: Floats, centres: Floats) -> None:
    for point in range(len(squares)):
        for axis in range(len(centres)):
            row, x, along = squares[point], points[point, axis], centres[axis]
            for i in each_row(len(row)):
                gap = along[i] - x
                row[i] += gap * gap


def _radial(points: Floats, centres: Floats, order: int) -> Floats:
    """point × centre, without the constant factor."""
    # Not quite zero, so that a point on a centre has a logarithm.
    squares, power = np.full((points.shape[1], centres.shape[1]), 1e-300), order - len(centres) / 2
    _add_squared_distances(squares, points.T.copy(), np.ascontiguousarray(centres))
    if len(centres) % 2:
        return np.asarray(squares**power)
    values: Floats = np.log(squares)
    values *= squares if power == 1 else squares**power
    return values


def _radial_factor(dimension: int, order: int) -> float:
    power, scale = order - dimension / 2, 4**order * pi ** (dimension / 2) * factorial(order - 1)
    return float((gamma(-power) if dimension % 2 else (-1) ** (int(power) + 1) / gamma(power + 1)) / scale)


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Columns that are sums of radial functions and monomials, with variables measured from `origin`."""

    origin: Floats
    centres: Floats
    order: int
    # (the centres, then the monomials) × column
    weights: Floats

    @property
    def dimension(self) -> int:
        return len(self.origin)

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def times(self, matrix: Floats) -> "ThinPlate":
        return replace(self, weights=self.weights @ matrix)

    def columns(self, points: Floats) -> Floats:
        points, count = points - self.origin[:, None], self.centres.shape[1]
        columns = self.weights[count:].T @ _monomials(points, self.order)
        weights = self.weights[:count] * _radial_factor(self.dimension, self.order)

        def add_radial(rows: slice) -> None:
            some, theirs = points[:, rows], columns[:, rows]
            for run in parallel.runs(some.shape[1], _DISTANCES_AT_ONCE // count):
                theirs[:, run] += (_radial(some[:, run], self.centres, self.order) @ weights).T

        parallel.each(add_radial, parallel.runs(points.shape[1], _POINTS_FOR_A_THREAD))
        return columns

    def sums(self, points: Floats) -> Floats:
        return np.asarray(self.columns(points).sum(axis=1))


def _largest(values: Floats, vectors: Floats, count: int) -> tuple[Floats, Floats]:
    """The eigenpairs of greatest size, from the highest eigenvalue to the lowest."""
    chosen = np.sort(np.argsort(-np.abs(values))[:count])[::-1]
    return values[chosen], vectors[:, chosen]


def _lanczos(product: Callable[[Floats], Floats], size: int, count: int) -> tuple[Floats, Floats]:
    """Lanczos's method with full reorthogonalisation, for eigenvalues that are distinct and fall quickly."""
    most = min(size, 4 * count + 40)
    basis, projected = np.empty((most + 1, size)), np.zeros((most + 1, most + 1))
    start = np.random.default_rng(0).standard_normal(size)
    basis[0] = start / np.linalg.norm(start)
    for step in range(1, most + 1):
        new, known = product(basis[step - 1]), basis[:step]
        for _ in range(2):
            shares = known @ new
            new -= shares @ known
            projected[step - 1, step - 1] += shares[-1]
        projected[step, step - 1] = length = np.sqrt(new @ new)
        basis[step] = new / length
        if step == most or (step >= 1.6 * count + 4 and step % 4 == 0):
            values, vectors = _largest(*np.linalg.eigh(projected[:step, :step]), count)
            if length * np.abs(vectors[-1]).max() <= 1e-9 * np.abs(values).min():
                break
    return values, known.T @ vectors


def _truncated(values: Floats, vectors: Floats, monomials: Floats) -> tuple[Floats, Floats]:
    """Combinations of the eigenvectors that are orthogonal to the monomials, and a root of their penalty."""
    free = len(monomials)
    inside = np.linalg.qr((monomials @ vectors).T[::-1], mode="complete").Q[::-1, free:]
    penalty = inside.T @ (values[:, None] * inside)
    sizes, axes = np.linalg.eigh(penalty)
    root = np.sqrt(np.maximum(sizes, 1e-16 * sizes[-1]))[:, None] * axes.T
    return vectors @ inside, np.hstack([root, np.zeros((len(root), free))])


def _in_one_variable(knots: Floats, origin: float, size: int) -> tuple[Cubic, Floats]:
    x = (knots - origin) / (knots[-1] - knots[0])
    powers = np.array([np.ones(len(x)), x, x * x, x * x * x])
    # (a - b)³ / 12 is the sum of these at a, times the powers at b.
    cubes = powers[::-1] * np.array([[1], [-3], [3], [-1]]) / 12

    def signed_sums(terms: Floats) -> Floats:
        """At each knot, the terms before it less those after it. Its own cancels later."""
        running = terms.cumsum(axis=-1)
        return np.asarray(2 * running - running[..., -1:])

    def product(vectors: Floats) -> Floats:
        return np.asarray((signed_sums(powers * vectors[..., None, :]) * cubes).sum(axis=-2))

    if len(x) <= _POINTS_FOR_ALL * size:
        leading = _largest(*np.linalg.eigh(np.abs(x - x[:, None]) ** 3 / 12), size)
    else:
        leading = _lanczos(product, len(x), size)
    weights, root = _truncated(*leading, powers[:2])
    sums = signed_sums(powers[:2] * weights.T[:, None])
    ends = x[[0, -1], None]
    slopes = np.array([[-1], [1]]) * (ends - x) ** 2 @ weights / 4
    return Cubic(
        knots,
        np.hstack([product(weights.T).T, powers[:2].T]),
        np.hstack([(x * sums[:, 0] - sums[:, 1]).T / 2, np.zeros((len(x), 2))]),
        np.hstack([slopes, [[0.0, 1.0]] * 2]),
    ), root


def thin_plate(points: Floats, origin: Floats, size: int, order: int) -> tuple[Cubic | ThinPlate, Floats]:
    """The basis of `size` columns on these distinct points, and a root of its penalty."""
    if len(points) == 1 and order == 2:
        return _in_one_variable(points[0], float(origin[0]), size)
    centres = points - origin[:, None]
    radial, monomials = _radial(centres, centres, order), _monomials(centres, order)
    radial *= _radial_factor(len(centres), order)
    if len(radial) <= _POINTS_FOR_ALL * size:
        pairs = np.linalg.eigh(radial)
    else:
        from scipy.sparse.linalg import eigsh

        with parallel.serial_blas:
            pairs = eigsh(radial, size, v0=np.random.default_rng(0).standard_normal(len(radial)))
    weights, root = _truncated(*_largest(*pairs, size), monomials)
    both = np.zeros((len(weights) + len(monomials), size))
    both[: len(weights), : -len(monomials)] = weights
    both[len(weights) :, -len(monomials) :] = np.eye(len(monomials))
    return ThinPlate(origin, centres, order, both), root
