"""Portnoy and Koenker's (1997) preprocessing, which spares the linear program most of the rows.

A pilot fit shows which rows are sure to lie above or below the optimum. Each of those two sets is merged
into one row, which makes the loss a lower bound on the true one. If every merged row then lies on its
side of the solution, the bound is attained, and so the solution is optimal for all the rows.
"""

from typing import NamedTuple, Protocol

import numpy as np

from betahat.solvers.quantile.interior_point import interior_point
from betahat.solvers.quantile.simplex import Program, Vertex, nearest_basis, simplex
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

# With no more columns than this, a rough start is quicker than the interior point method's.
_FEW_COLUMNS = 32
# Where the jitter needs a size, it is this share of the usual residual.
_JITTER = 1e-7


class Rows(Protocol):
    """A model matrix whose columns are orthonormal under the weights. It need not be held whole."""

    @property
    def width(self) -> int: ...

    def take(self, rows: Ints) -> Floats:
        """Some rows, transposed."""

    def dot(self, coefficients: Floats) -> Floats:
        """X b."""

    def sums(self, amounts: Floats) -> Floats:
        """amounts @ X."""

    def lengths(self) -> Floats:
        """The norm of each row."""


class Optimum(NamedTuple):
    vertex: Vertex
    residuals: Floats
    # The rows whose dual value is at its lower bound. That includes some with no residual.
    is_below: Mask


def rows_held(rows: int, width: int) -> int:
    """About how many rows one linear program has."""
    sampled = int(max(width**0.5 * rows ** (2 / 3), 60 * width))
    return rows if rows < max(2 * sampled, 5_000) else sampled


def _usual_size(residuals: Floats) -> float:
    sizes = np.abs(residuals[:: len(residuals) // 1_000 + 1])
    sizes = sizes[sizes > 0]
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 1.0


def _by_subgradients(program: Program, tau: float, start: Floats) -> Floats:
    """Coefficients near the optimum, by steps that cost far less than the simplex method's.

    In orthonormal columns the expected Hessian is about the identity times the residuals' density. So
    Newton's step is a multiple of the gradient, which a secant gives (Barzilai and Borwein, 1988).
    """
    x, y, _, weights, _ = program
    coefficients, stride, earlier = start, 3 * _usual_size(y - start.dot(x)), None
    from_above = tau * x.dot(weights)
    for _ in range(len(x) + 2):
        pull = from_above - x.dot(weights * (y < coefficients.dot(x)))
        if earlier is not None:
            stride /= max(1 - pull.dot(earlier) / (earlier.dot(earlier) or 1.0), 0.5)
        coefficients, earlier = coefficients + stride * pull, pull
    return coefficients


def _solve(program: Program, tau: float, start: Floats) -> tuple[Vertex, Mask]:
    x, y, jitter, weights, _ = program
    if len(x) <= _FEW_COLUMNS:
        return simplex(program, tau, nearest_basis(program, _by_subgradients(program, tau, start)))
    untied = program._replace(y=y + _JITTER * _usual_size(y - start @ x) * jitter)
    return simplex(program, tau, nearest_basis(untied, interior_point(x, untied.y, weights, tau, start)))


def _smallest(values: Floats, count: int) -> Ints:
    """The places of about `count` of the smallest values, in order."""
    stride = len(values) // 50_000 + 1
    some = values[::stride]
    place = min(count // stride, len(some) - 1)
    return np.flatnonzero(values <= np.partition(some, place)[place])


class QuantileProblem:
    """The minimum of the weighted check loss, at any tau."""

    def __init__(self, rows: Rows, y: Floats, weights: Floats) -> None:
        self._rows, self._y, self._weights = rows, y, weights
        self._held = rows_held(len(y), rows.width)
        self._jitter = np.random.default_rng(0).random(len(y))

    @cached_property
    def _lengths(self) -> Floats:
        return self._rows.lengths() if self._held < len(self._y) else self._whole.lengths

    @cached_property
    def _whole(self) -> Program:
        x = self._rows.take(np.arange(len(self._y)))
        return Program(x, self._y, self._jitter, self._weights, np.sqrt(np.vecdot(x.T, x.T)))

    def _program(self, rows: Ints) -> Program:
        by_row = self._y, self._jitter, self._weights, self._lengths
        return Program(self._rows.take(rows), *(values[rows] for values in by_row))

    def _residuals(self, vertex: Vertex) -> Floats:
        return vertex.settled(self._y - self._rows.dot(vertex.coefficients), self._lengths)

    def solve(self, tau: float, near: Vertex | None = None) -> Optimum:
        """`near` is the optimum at a tau close to this one."""
        if not self._rows.width:
            return Optimum(Vertex(np.empty(0), np.empty(0), 0.0, np.empty((0, 0))), self._y, self._y < 0)
        if self._held < len(self._y):
            return self._from_pilot(tau, near or self._pilot(tau))
        x, y, _, weights, lengths = self._whole
        vertex, is_below = _solve(self._whole, tau, near.coefficients if near else x @ (weights * y))
        return Optimum(vertex, vertex.settled(y - vertex.coefficients @ x, lengths), is_below)

    def gaps(self, low: float, high: float, near: Vertex) -> Floats:
        """How far the fit at the `high` tau lies above that at the `low` one, in each row."""
        under, over = (self.solve(tau, near).vertex for tau in (low, high))
        gaps = self._rows.dot(over.coefficients - under.coefficients)
        return over.settled(under.settled(gaps, self._lengths), self._lengths)

    def _pilot(self, tau: float) -> Vertex:
        """The fit to a sample. Rows are drawn partly by leverage, so that no rare level is missed."""
        weights = self._weights
        chances = weights * (1 / weights.sum() + self._lengths**2 / self._rows.width) * (self._held / 2)
        rows = np.flatnonzero(np.random.default_rng(1).random(len(weights)) < chances)
        sample = self._program(rows)._replace(weights=weights[rows] / np.minimum(chances[rows], 1.0))
        x, weighted = sample.x, sample.x * sample.weights
        return _solve(sample, tau, np.linalg.solve(weighted @ x.T, weighted @ sample.y))[0]

    def _from_pilot(self, tau: float, pilot: Vertex) -> Optimum:
        residuals = self._residuals(pilot)
        usual, is_tied = _usual_size(residuals), residuals == 0
        if np.count_nonzero(is_tied) > self._rows.width:
            jitter = self._jitter - self._rows.dot(pilot.jitter_coefficients)
            residuals = np.where(is_tied, _JITTER * usual * jitter, residuals)
        # The pilot's error in a row is about in proportion to the row's length.
        is_below, distances = residuals < 0, np.abs(residuals) / np.maximum(self._lengths, 1e-300)
        free, vertex = _smallest(distances, self._held), pilot
        while True:
            vertex, is_free_below = _solve(self._merged(free, is_below, usual), tau, vertex.coefficients)
            is_below[free] = is_free_below[: len(free)]
            residuals = self._residuals(vertex)
            is_wrong = ((residuals < 0) != is_below) & (residuals != 0)
            is_wrong[free] = False
            if not len(wrong := np.flatnonzero(is_wrong)):
                return Optimum(vertex, residuals, is_below)
            free = np.sort(np.append(free, wrong[_smallest(distances[wrong], len(free) // 2)]))

    def _merged(self, free: Ints, is_below: Mask, usual: float) -> Program:
        """The `free` rows, and the mean of the others on each side, moved further out."""
        amounts = np.array([is_below, ~is_below]) * self._weights
        amounts[:, free] = 0.0
        totals = amounts.sum(axis=1)
        present, divisors = totals > 0, np.where(totals > 0, totals, 1.0)
        x, y = self._rows.sums(amounts).T / divisors, amounts @ self._y / divisors + [-usual, usual]
        merged = Program(x, y, np.zeros(2), totals, np.linalg.norm(x, axis=0))
        pairs = zip(self._program(free), merged, strict=True)
        return Program(*(np.concatenate([some, more[..., present]], axis=-1) for some, more in pairs))

    def is_unique(self, optimum: Optimum) -> bool:
        """Whether every mixture of the flat edges takes some tied row to the side on which it costs more.

        That is a small linear program, to which the tied rows are added as they are found to matter.
        """
        if not (count := len(flat := optimum.vertex.flat_edges)):
            return True
        if len(tied := np.flatnonzero(optimum.residuals == 0)) <= self._rows.width:
            return False
        edges = flat.T / np.linalg.norm(flat, axis=1)
        signs = np.where(optimum.is_below[tied], -1.0, 1.0) / np.maximum(self._lengths[tied], 1e-300)
        mixture, cuts = np.full(count, 1 / count), np.empty((0, count))
        while (crossings := signs * self._rows.dot(edges @ mixture)[tied]).max() > 1e-8:
            from scipy.optimize import linprog

            worst = np.sort(np.argsort(-crossings)[: 20 * count])
            cuts = np.vstack([cuts, (edges.T @ self._rows.take(tied[worst]) * signs[worst]).T])
            options = {"primal_feasibility_tolerance": 1e-10}
            found = linprog(
                np.zeros(count), cuts, np.zeros(len(cuts)), np.ones((1, count)), [1.0], options=options
            )
            if not found.success:
                return True
            mixture = found.x
        return False
