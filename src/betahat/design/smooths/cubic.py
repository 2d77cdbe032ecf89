"""Cubic splines in one variable: regression splines, cyclic ones and P-splines (Wood, 2017, section 5.3).

Each is given by its values and second derivatives at the knots. Each maker returns the basis, and a root
of its penalty matrix.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from betahat.linalg.kernels import add_linear
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

_BUCKETS_FROM_ROWS = 2_000
_BUCKETS_FOR_A_KNOT = 8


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

    def _bucket(self, x: Floats) -> Ints:
        count = _BUCKETS_FOR_A_KNOT * len(self.knots)
        place = x - self.knots[0]
        place *= count / (self.knots[-1] - self.knots[0])
        return np.asarray(place.clip(0, count, out=place), np.intp)

    @cached_property
    def _buckets(self) -> tuple[Ints, Floats, bool]:
        """The knots before each bucket; each cell's end; and whether some bucket has several knots."""
        counts = np.bincount(self._bucket(self.knots), minlength=_BUCKETS_FOR_A_KNOT * len(self.knots) + 1)
        return counts.cumsum() - counts, np.append(self.knots, np.inf), bool(counts.max() > 1)

    def _cells(self, x: Floats) -> Ints:
        if len(x) < _BUCKETS_FROM_ROWS:
            return self.knots.searchsorted(x, side="right")
        # A binary search mispredicts at every step, so evenly spaced buckets give the cell, or nearly.
        before, ends, is_crowded = self._buckets
        cells: Ints = before.take(self._bucket(x))
        cells += x >= ends.take(cells)
        if is_crowded:
            further = np.flatnonzero(x >= ends.take(cells))
            cells[further] = self.knots.searchsorted(x[further], side="right")
        return cells

    def locate(self, points: Floats) -> tuple[Ints, Floats]:
        """Each point's cell, and the powers of its place u there."""
        x, (low, high) = points[0], self.knots[[0, -1]]
        if self.is_cyclic:
            x = np.where((x < low) | (x > high), low + (x - low) % (high - low), x)
        cells, (origins, scales) = self._cells(x), self._origins_and_scales
        powers = np.empty((4, len(x)))
        powers[0] = 1.0
        u = np.subtract(x, origins.take(cells), out=powers[1])
        u *= scales.take(cells)
        np.multiply(np.multiply(u, u, out=powers[2]), u, out=powers[3])
        return cells, powers

    def columns(self, points: Floats) -> Floats:
        cells, powers = self.locate(points)
        columns, starts = np.zeros((self.width, len(cells))), 4 * cells
        for column, table in zip(columns, self._by_column, strict=True):
            add_linear(column, table, starts, powers)
        return columns

    def sums(self, points: Floats) -> Floats:
        """Those of `columns`."""
        cells, powers = self.locate(points)
        by_cell = [np.bincount(cells, power, len(self.knots) + 1) for power in powers]
        return np.column_stack(by_cell).reshape(-1) @ self.mixing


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
