"""Sums of s log s over many centres in the plane, where s is the squared distance, in far fewer steps.

The plane is cut into cells. In each, the near centres are summed directly, and all the others by one
power series that is exact to rounding (Beatson and Newsam, 1992). Measure a point u and a centre a as
complex numbers from the cell's middle, in units of its radius R. With L = log |R a|²,

    s log s / R² = Re Σ (u / a)ᵏ (|a|² αₖ - |u|² βₖ)

where α is L, -2L - 2, and then 2 / k(k - 1), and β is -L - 2, and then 2 / k(k + 1).
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.support import parallel
from betahat.support.arrays import Array, Floats, Ints

# Beyond _FAR radii, the terms after these are below rounding.
_TERMS, _FAR = 36, 2.0
_MOST_IN_A_CELL, _MOST_CUTS = 64, 60
_IN_CACHE = 32_768
_POWERS = np.arange(2, _TERMS)
# Without L, for the real parts and then the imaginary ones.
_ALPHA = np.tile(np.append([0.0, -2.0], 2 / (_POWERS * (_POWERS - 1))), 2)
_BETA = np.tile(np.append([-2.0, 1.0], 2 / (_POWERS * (_POWERS + 1))), 2)

# A cell's number; or an axis, where it is cut, and what lies below and above.
_Tree: TypeAlias = "int | tuple[int, float, _Tree, _Tree]"


def _powers(z: Array) -> Floats:
    """power × point: the real parts, and then the imaginary ones."""
    powers, known = np.empty((_TERMS, len(z)), np.complex128), 2
    powers[0], powers[1] = 1.0, z
    while known < _TERMS:
        more = min(known - 1, _TERMS - known)
        np.multiply(powers[1 : more + 1], powers[known - 1], out=powers[known : known + more])
        known += more
    return np.concatenate([powers.real, powers.imag])


class _Cell(NamedTuple):
    middle: Floats
    radius: float
    # The near centres as columns (|c|², 1, -2c), which give squared distances as one product.
    near: Floats
    # The near centres, then the powers, then the powers times |u|²; by column.
    weights: Floats

    @staticmethod
    def of(middle: Floats, radius: float, centres: Floats, weights: Floats) -> "_Cell":
        gaps = centres - middle[:, None]
        squares = gaps[0] ** 2 + gaps[1] ** 2
        is_near = squares <= (_FAR * radius) ** 2
        near = np.vstack([squares, np.ones(len(squares)), -2 * gaps]).compress(is_near, axis=1)
        far = (~is_near).nonzero()[0]
        (x, y), squares, on_far = gaps.take(far, axis=1), squares[far], weights.take(far, axis=0)
        # The conjugates of 1 / a, so that the real part of a product is a dot product.
        powers, logs = _powers((x + 1j * y) * (radius / squares)), np.log(squares)
        inner, outer = (
            powers @ (on_far * squares[:, None]) * _ALPHA[:, None],
            powers @ on_far * _BETA[:, None],
        )
        inner[[0, 1, _TERMS + 1]] += np.array([squares, -2 * radius * x, -2 * radius * y]) * logs @ on_far
        outer[0] -= logs @ on_far
        return _Cell(middle, radius, near, np.vstack([weights[is_near], inner, outer]))

    def sums(self, gaps: Floats, squares: Floats) -> Floats:
        """point × column, for points at these gaps and squared distances from the middle."""
        on_near, inner, outer = np.split(self.weights, [-4 * _TERMS, -2 * _TERMS])
        powers = _powers((gaps[0] + 1j * gaps[1]) / self.radius).T
        sums: Floats = powers @ inner - squares[:, None] * (powers @ outer)
        points, step = (
            np.column_stack([np.ones(len(squares)), squares, *gaps]),
            _IN_CACHE // (len(on_near) + 1),
        )
        for start in range(0, len(points), step):
            distances = points[start : start + step] @ self.near
            # Rounding may leave a point on a centre at or below zero.
            np.maximum(distances, 1e-300, out=distances)
            distances *= np.log(distances)
            sums[start : start + step] += distances @ on_near
        return sums


def _cut(centres: Floats, low: Floats, high: Floats, boxes: list[tuple[Floats, Floats]], depth: int) -> _Tree:
    if centres.shape[1] <= _MOST_IN_A_CELL or depth == _MOST_CUTS:
        boxes.append((low, high))
        return len(boxes) - 1
    axis, middle = int((high - low).argmax()), (low + high) / 2
    is_above, is_cut = centres[axis] > middle[axis], np.arange(2) == axis
    below = _cut(centres[:, ~is_above], low, np.where(is_cut, middle, high), boxes, depth + 1)
    above = _cut(centres[:, is_above], np.where(is_cut, middle, low), high, boxes, depth + 1)
    return axis, middle[axis], below, above


def _routed(tree: _Tree, points: Floats, rows: Ints) -> Iterator[tuple[int, Ints]]:
    if isinstance(tree, int):
        yield tree, rows
    elif len(rows):
        axis, cut, below, above = tree
        is_above = points[axis].take(rows) > cut
        yield from _routed(below, points, rows.compress(~is_above))
        yield from _routed(above, points, rows.compress(is_above))


class LocalSeries(NamedTuple):
    tree: _Tree
    cells: list[_Cell]

    @staticmethod
    def of(centres: Floats, weights: Floats) -> "LocalSeries":
        """From variable × centre, and centre × column."""
        boxes: list[tuple[Floats, Floats]] = []
        tree = _cut(centres, centres.min(axis=1), centres.max(axis=1), boxes, 0)

        def cell(box: tuple[Floats, Floats]) -> _Cell:
            low, high = box
            return _Cell.of((low + high) / 2, float(np.hypot(*(high - low))) / 2, centres, weights)

        return LocalSeries(tree, parallel.each(cell, boxes))

    def times(self, matrix: Floats) -> "LocalSeries":
        return LocalSeries(self.tree, [cell._replace(weights=cell.weights @ matrix) for cell in self.cells])

    def fill(self, sums: Floats, points: Floats) -> Ints:
        """Fill point × column. The result lists the points that no cell reaches."""

        def in_cell(routed: tuple[int, Ints]) -> Ints:
            cell, rows = self.cells[routed[0]], routed[1]
            gaps = points.take(rows, axis=1) - cell.middle[:, None]
            squares = gaps[0] ** 2 + gaps[1] ** 2
            is_inside = squares < cell.radius**2
            sums[rows[is_inside]] = cell.sums(gaps.compress(is_inside, axis=1), squares[is_inside])
            return rows.compress(~is_inside)

        every = np.arange(points.shape[1])
        return np.concatenate([every[:0], *parallel.each(in_cell, list(_routed(self.tree, points, every)))])
