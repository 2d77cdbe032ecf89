"""Cubic splines in one variable: regression splines, cyclic ones and P-splines (Wood, 2017, section 5.3).

Each is given by its values and second derivatives at the knots. Each maker returns the basis, and a root
of its penalty matrix.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from betahat.linalg.kernels import add_products
from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, each_row, pick
from betahat.support.lazy import cached_property

_BUCKETS_FROM_ROWS = 2_000
_BUCKETS_FOR_A_KNOT = 8


@Kernel
def _look_up(cells: Ints, x: Floats, low: float, rate: float, before: Ints, ends: Floats) -> None:
    """The first cell in each point's bucket, or the next if the point lies beyond its end."""
    last = len(before) - 1.0
    for i in each_row(len(x)):
        cell = before[np.intp(np.fmin(np.fmax((x[i] - low) * rate, 0.0), last))]
        cells[i] = cell + (x[i] >= pick(ends, cell))


@Kernel
def _fill_powers(powers: Floats, x: Floats, cells: Ints, origins: Floats, scales: Floats) -> None:
    for i in each_row(len(x)):
        u = (x[i] - pick(origins, cells[i])) * pick(scales, cells[i])
        square = u * u
        powers[0, i], powers[1, i], powers[2, i], powers[3, i] = 1.0, u, square, square * u


@Kernel
def _fill_cubics(columns: Floats, tables: Floats, cells: Ints, u: Floats) -> None:
    """By Horner's rule. Each column's table has four coefficients for each cell."""
    for column in range(len(columns)):
        table = tables[column]
        for i in each_row(len(u)):
            at = 4 * cells[i]
            higher = pick(table, at + 2) + u[i] * pick(table, at + 3)
            columns[column, i] = pick(table, at) + u[i] * (pick(table, at + 1) + u[i] * higher)


@dataclass(frozen=True, eq=False)
class Cubic:
    """Columns that are cubic between knots, and beyond them straight or periodic.

    Derivatives are by x over the range of the knots. Cell 0 lies before the first knot.
    """

    dimension: ClassVar[int] = 1

    knots: Floats
    # knot × column
    values: Floats
    curvatures: Floats
    # At the first and the last knot.
    slopes: Floats
    is_cyclic: bool = False

    @staticmethod
    def through(knots: Floats, values: Floats, curvatures: Floats, *, is_cyclic: bool = False) -> "Cubic":
        first, last = _gaps(knots)[[0, -1]]
        slopes = [
            (values[1] - values[0]) / first - first * (2 * curvatures[0] + curvatures[1]) / 6,
            (values[-1] - values[-2]) / last + last * (2 * curvatures[-1] + curvatures[-2]) / 6,
        ]
        return Cubic(knots, values, curvatures, np.array(slopes), is_cyclic)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def times(self, matrix: Floats) -> "Cubic":
        """The basis whose columns are these combinations of this one's."""
        return replace(
            self,
            values=self.values @ matrix,
            curvatures=self.curvatures @ matrix,
            slopes=self.slopes @ matrix,
        )

    @cached_property
    def mixing(self) -> Floats:
        """From each cell's 1, u, u² and u³ to the columns."""
        table = np.zeros((len(self.knots) + 1, 4, self.width))
        table[0, 0], table[1:, 0], table[[0, -1], 1] = self.values[0], self.values, self.slopes
        squares = _gaps(self.knots)[:, None] ** 2 / 6
        left, right = squares * self.curvatures[:-1], squares * self.curvatures[1:]
        table[1:-1, 1] = self.values[1:] - self.values[:-1] - 2 * left - right
        table[1:-1, 2], table[1:-1, 3] = 3 * left, right - left
        return table.reshape(-1, self.width)

    @cached_property
    def _by_column(self) -> Floats:
        return np.ascontiguousarray(self.mixing.T)

    @cached_property
    def _origins_and_scales(self) -> tuple[Floats, Floats]:
        knots = self.knots
        whole = knots[-1:] - knots[0]
        return np.concatenate([knots[:1], knots]), 1 / np.concatenate([whole, knots[1:] - knots[:-1], whole])

    @cached_property
    def _buckets(self) -> tuple[float, Ints, Floats, bool]:
        """Buckets to a unit of x; the knots before each; each cell's end; and whether some has several."""
        knots, count = self.knots, _BUCKETS_FOR_A_KNOT * len(self.knots)
        rate = count / (knots[-1] - knots[0])
        counts = np.bincount(((knots - knots[0]) * rate).astype(np.intp), minlength=count + 1)
        # Not even infinity lies beyond NaN.
        return rate, counts.cumsum() - counts, np.append(knots, np.nan), bool(counts.max() > 1)

    def _cells(self, x: Floats) -> Ints:
        if len(x) < _BUCKETS_FROM_ROWS:
            return self.knots.searchsorted(x, side="right")
        # A binary search mispredicts at every step, so evenly spaced buckets give the cell, or nearly.
        cells, (rate, before, ends, is_crowded) = np.empty(len(x), np.intp), self._buckets
        _look_up(cells, x, self.knots[0], rate, before, ends)
        if is_crowded:
            further = np.flatnonzero(x >= ends.take(cells))
            cells[further] = self.knots.searchsorted(x[further], side="right")
        return cells

    def locate(self, points: Floats) -> tuple[Ints, Floats]:
        """Each point's cell, and the powers of its place u there."""
        x, (low, high) = np.ascontiguousarray(points[0]), self.knots[[0, -1]]
        if self.is_cyclic:
            x = np.where((x < low) | (x > high), low + (x - low) % (high - low), x)
        cells, powers = self._cells(x), np.empty((4, len(x)))
        _fill_powers(powers, x, cells, *self._origins_and_scales)
        return cells, powers

    def columns(self, points: Floats) -> Floats:
        cells, powers = self.locate(points)
        columns = np.empty((self.width, len(cells)))
        _fill_cubics(columns, self._by_column, cells, powers[1])
        return columns

    def sums(self, points: Floats) -> Floats:
        """Those of `columns`."""
        cells, powers = self.locate(points)
        by_cell = np.zeros(len(self.mixing))
        add_products(by_cell, 4 * cells, 4, powers[:1], powers)
        return by_cell @ self.mixing


def _gaps(knots: Floats) -> Floats:
    return np.asarray((knots[1:] - knots[:-1]) / (knots[-1] - knots[0]))


def _continuity(knots: Floats) -> tuple[Floats, Floats]:
    """B and D, such that the slope jumps at the knots by D values - B curvatures."""
    gaps, steps = _gaps(knots)[:, None], np.diff(np.eye(len(knots)), axis=0)
    ends = np.abs(steps)
    return ends.T @ (ends * gaps) / 6 + np.diag((ends * gaps).sum(axis=0)) / 6, -steps.T @ (steps / gaps)


def _interpolating(knots: Floats, values: Floats, free: Floats, *, is_cyclic: bool) -> tuple[Cubic, Floats]:
    """The spline through `values`, whose curvatures are combinations of the columns of `free`."""
    bending, jumps = _continuity(knots)
    lower = np.linalg.cholesky(free.T @ bending @ free)
    root = np.linalg.solve(lower, free.T @ jumps @ values)
    return Cubic.through(knots, values, free @ np.linalg.solve(lower.T, root), is_cyclic=is_cyclic), root


def regression_spline(knots: Floats) -> tuple[Cubic, Floats]:
    """The natural spline whose coefficients are its values at the knots."""
    identity = np.eye(len(knots))
    return _interpolating(knots, identity, identity[:, 1:-1], is_cyclic=False)


def cyclic_spline(knots: Floats) -> tuple[Cubic, Floats]:
    """The same, but the last knot is the first again."""
    wrapped = np.eye(len(knots) - 1)[np.arange(len(knots)) % (len(knots) - 1)]
    spline, root = _interpolating(knots, wrapped, wrapped, is_cyclic=True)
    # The constant is not penalised, so the root needs a row less.
    return spline, np.linalg.svd(root).U[:, :-1].T @ root


def p_spline(low: float, high: float, size: int) -> tuple[Cubic, Floats]:
    """B-splines on even knots, with a penalty on second differences (Eilers and Marx, 1996)."""
    margin, identity = (high - low) / 1000, np.eye(size)
    knots, differences = np.linspace(low - margin, high + margin, size - 2), np.diff(identity, 2, axis=0)
    return Cubic.through(knots, identity[1:-1] + differences / 6, differences * (size - 3) ** 2), differences
