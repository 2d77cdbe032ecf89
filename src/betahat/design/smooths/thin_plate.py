"""Thin-plate regression splines (Wood, 2003).

A thin-plate spline has a radial function at every point, and a polynomial that its penalty ignores. The
regression spline keeps the leading eigenvectors of the matrix E of those radial functions. In one variable
it is a natural cubic spline, so it is evaluated as one, and E is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import ceil, comb, factorial, gamma, pi

import numpy as np

from betahat.design.smooths.cubic import Cubic
from betahat.design.smooths.local_series import LocalSeries
from betahat.linalg.lanczos import leading_eigenpairs
from betahat.support import parallel
from betahat.support.arrays import Array, Floats
from betahat.support.jit import Kernel, each_row

MOST_POINTS = 2_000
_DISTANCES_AT_ONCE = 65_536
_POINTS_FOR_A_THREAD = 512
_CENTRES_FOR_SERIES = 1_000
# BLAS multiplies this many rows of E at a time without copying them.
_TILE = 25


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


def _radial_in_runs(
    take: Callable[[slice, Floats], object], points: Floats, centres: Floats, order: int
) -> None:
    """Hand over `_radial` for one run of the points after another, each small enough to stay in cache."""

    def work(rows: slice) -> None:
        step = max(_DISTANCES_AT_ONCE // centres.shape[1], 1)
        for start in range(rows.start, rows.stop, step):
            run = slice(start, min(start + step, rows.stop))
            take(run, _radial(points[:, run], centres, order))

    parallel.each(work, parallel.runs(points.shape[1], _POINTS_FOR_A_THREAD))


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
    # The same radial functions in a form that is quicker to sum.
    series: LocalSeries | None = None

    def quickened(self) -> "ThinPlate":
        """With any `series`, which takes as long to make as the columns of 5,000 points."""
        if (self.dimension, self.order) != (2, 2) or self.centres.shape[1] < _CENTRES_FOR_SERIES:
            return self
        return replace(self, series=LocalSeries.of(self.centres, self._radial_weights))

    @property
    def _radial_weights(self) -> Floats:
        return self.weights[: self.centres.shape[1]] * _radial_factor(self.dimension, self.order)

    @property
    def dimension(self) -> int:
        return len(self.origin)

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def times(self, matrix: Floats) -> "ThinPlate":
        return replace(self, weights=self.weights @ matrix, series=self.series and self.series.times(matrix))

    def columns(self, points: Floats) -> Floats:
        points, count = points - self.origin[:, None], self.centres.shape[1]
        sums, weights = np.empty((points.shape[1], self.width)), self._radial_weights
        rest = self.series.fill(sums, points) if self.series else np.arange(len(sums))

        def take(rows: slice, radial: Floats) -> None:
            sums[rest[rows]] = radial @ weights

        _radial_in_runs(take, points[:, rest], self.centres, self.order)
        columns: Floats = self.weights[count:].T @ _monomials(points, self.order)
        columns += sums.T
        return columns

    def sums(self, points: Floats) -> Floats:
        return np.asarray(self.columns(points).sum(axis=1))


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

    # As complex numbers, two running sums cost no more than one.
    paired, paired_cubes = powers[::2] + 1j * powers[1::2], 2 * (cubes[::2] - 1j * cubes[1::2])

    def running_sums(vectors: Floats) -> Array:
        return np.asarray((paired * vectors[:, None]).cumsum(axis=-1))

    def from_sums(running: Array) -> Floats:
        """At each knot, the terms before it less those after it. Its own is zero."""
        terms = (running * paired_cubes).real
        return np.asarray(terms[:, 0] + terms[:, 1] - running[..., -1].copy().view(np.float64) @ cubes)

    weights, root = _truncated(
        *leading_eigenpairs(lambda rows: from_sums(running_sums(rows)), len(x), size, 1), powers[:2]
    )
    running = running_sums(weights.T)
    sums = 2 * running[:, 0] - running[:, 0, -1:]
    ends = x[[0, -1], None]
    slopes = np.array([[-1], [1]]) * (ends - x) ** 2 @ weights / 4
    return Cubic(
        knots,
        np.hstack([from_sums(running).T, powers[:2].T]),
        np.hstack([(x * sums.real - sums.imag).T / 2, np.zeros((len(x), 2))]),
        np.hstack([slopes, [[0.0, 1.0]] * 2]),
    ), root


def thin_plate(points: Floats, origin: Floats, size: int, order: int) -> tuple[Cubic | ThinPlate, Floats]:
    """The basis of `size` columns on these distinct points, and a root of its penalty."""
    if len(points) == 1 and order == 2:
        return _in_one_variable(points[0], float(origin[0]), size)
    centres = points - origin[:, None]
    count, monomials = centres.shape[1], _monomials(centres, order)
    radial = np.zeros((-(-count // _TILE), _TILE, count))
    _radial_in_runs(radial.reshape(-1, count).__setitem__, centres, centres, order)

    def product(vectors: Floats) -> Floats:
        right = np.multiply(vectors.T, _radial_factor(len(centres), order), order="C")
        runs = parallel.runs(len(radial), _POINTS_FOR_A_THREAD // _TILE)
        tiles = np.concatenate(parallel.each(lambda run: radial[run] @ right, runs))
        return tiles.reshape(-1, len(vectors))[:count].T

    # Points on a grid have repeated eigenvalues, and the larger E is, the more it pays to read it seldom.
    block = 4 * ceil(size * count / 15_000)
    weights, root = _truncated(*leading_eigenpairs(product, count, size, block), monomials)
    both = np.zeros((len(weights) + len(monomials), size))
    both[: len(weights), : -len(monomials)] = weights
    both[len(weights) :, -len(monomials) :] = np.eye(len(monomials))
    return ThinPlate(origin, centres, order, both), root
