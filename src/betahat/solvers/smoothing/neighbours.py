"""What a local fit needs to know of the points around each target, leaving out any at the target itself.

The *local moments* have a column for each target. Their rows are the total weight and the mean of y, and for
a local line also the mean of u, and the centred sums of u² and uy, where u is (x - target) / reach. They are
zero where the window is empty. Being centred, they merge without the cancellation of raw sums.
"""

from typing import NamedTuple

import numpy as np

from betahat.solvers.smoothing.shapes import Shape
from betahat.solvers.smoothing.sweep import add_sums_below, count_below, workspace
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints, Mask, Rows

# So few pairs of a target and a point are not worth a sweep, nor loading Numba for one.
FEW_PAIRS = 50_000
_PAIRS_AT_ONCE = 32_768
_TARGETS_WORTH_THREADS = 10_000
_TARGETS_WORTH_MERGING = 20_000
# The sweep's result stands where cancellation magnifies its rounding by less than this.
_MOST_CANCELLATION = 3e4
_SIMILAR_WEIGHTS = 100.0
# Direct sums that come to this many passes over the points cost more than another sweep.
_PASSES_WORTH_SWEEPING = 16


class Points(NamedTuple):
    """With distinct values of x, ascending."""

    x: Floats
    y: Floats
    weights: Floats

    def take(self, rows: Rows | Mask) -> "Points":
        return Points(self.x[rows], self.y[rows], self.weights[rows])

    def mirrored(self) -> "Points":
        return Points(-self.x[::-1], self.y[::-1].copy(), self.weights[::-1].copy())


class Window(NamedTuple):
    shape: Shape
    # The distance from the target at which the kernel ends.
    reach: float
    degree: int


class _Side(NamedTuple):
    """For each target, the run of points below it. Those above are the mirror image's."""

    points: Points
    targets: Floats
    starts: Ints
    stops: Ints


def _side(points: Points, targets: Floats, window: Window, targets_are_points: bool) -> _Side:
    # Rounded like this, the edge takes in the same points as R's.
    edges = targets - window.reach
    if not window.shape.includes_edge:
        np.nextafter(edges, np.inf, out=edges, where=targets - edges >= window.reach)
    stops = np.arange(len(targets)) if targets_are_points else points.x.searchsorted(targets)
    if len(targets) < _TARGETS_WORTH_MERGING:
        starts = points.x.searchsorted(edges)
    else:
        count_below.compiled(starts := np.empty_like(stops), points.x, edges)
    return _Side(points, targets, np.minimum(starts, stops, out=starts), stops)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


def merge(one: Floats, other: Floats) -> Floats:
    """The local moments of two sets of points together."""
    out = np.empty(one.shape)
    out[0] = one[0] + other[0]
    share, other_share = ratio(one[0], out[0]), ratio(other[0], out[0])
    out[1:3] = share * one[1:3] + other_share * other[1:3]
    if len(out) > 2:
        in_y, in_u = other[1:3] - one[1:3]
        between = one[0] * other_share * in_u
        out[3] = one[3] + other[3] + between * in_u
        out[4] = one[4] + other[4] + between * in_y
    return out


def local_moments(points: Points, targets: Floats, window: Window) -> Floats:
    """The local moments for ascending targets."""
    targets_are_points = targets is points.x

    def side(is_above: bool) -> _Side:
        these = points.mirrored() if is_above else points
        at = these.x if targets_are_points else -targets[::-1] if is_above else targets
        return _side(these, at, window, targets_are_points)

    below, above = parallel.each(side, (False, True), threaded=len(targets) > _TARGETS_WORTH_THREADS)
    bounds = (
        below.starts,
        below.stops,
        len(points.x) - above.stops[::-1],
        len(points.x) - above.starts[::-1],
    )
    counts = (bounds[1] - bounds[0]) + (bounds[3] - bounds[2])
    if counts.sum() <= FEW_PAIRS:
        return _by_direct_sums(points, targets, np.array(bounds), window)
    out, is_accurate = _by_sweep(below, above, window)
    if len(inaccurate := np.flatnonzero(~is_accurate & (counts > 0))):
        lightest, heaviest = points.weights.min(), points.weights.max()
        if counts[inaccurate].sum() > FEW_PAIRS and heaviest > _SIMILAR_WEIGHTS * lightest:
            # A few heavy points can spoil every window, but neither they nor the rest do so alone.
            is_heavy = points.weights > np.sqrt(lightest) * np.sqrt(heaviest)
            parts = (
                local_moments(points.take(rows), targets[inaccurate], window)
                for rows in (is_heavy, ~is_heavy)
            )
            out[:, inaccurate] = merge(*parts)
        elif counts[inaccurate].sum() > _PASSES_WORTH_SWEEPING * len(points.x):
            # A stray target at one end can put a group's origin far from a cluster of all the others.
            ends = len(inaccurate) // 16
            for run in np.split(inaccurate, [ends, -ends]):
                out[:, run] = local_moments(points, targets[run], window)
        else:
            out[:, inaccurate] = _by_direct_sums(
                points, targets[inaccurate], np.array([b[inaccurate] for b in bounds]), window
            )
    return out


def _by_sweep(below: _Side, above: _Side, window: Window) -> tuple[Floats, Mask]:
    """The local moments, and where they are accurate."""
    series, add_sums = window.shape.series(), add_sums_below.compiled

    def sums(side: _Side) -> Floats:
        out = np.zeros((3 + 4 * window.degree, len(side.targets)))
        shape = series.coefficients, series.is_normal, series.unit * window.reach
        add_sums(out, *side.points, *side[1:], *shape, *workspace(out, series.coefficients))
        return out

    total, upper = parallel.each(sums, (below, above), threaded=len(below.targets) > _TARGETS_WORTH_THREADS)
    total[5:] *= -1  # Below the target, u is minus the distance.
    total += upper[:, ::-1]
    size, weight, of_y = total[:3]
    mean_y, limit = ratio(of_y, weight), _MOST_CANCELLATION / series.growth
    is_accurate = size < limit * weight
    if not window.degree:
        return np.array([weight, mean_y]), is_accurate
    size, of_square, of_u, of_product = total[3:]
    mean_u = ratio(of_u, weight)
    spread, cross, unit = of_square - mean_u * of_u, of_product - mean_y * of_u, series.unit
    out = np.array([weight, mean_y, mean_u * unit, spread * unit**2, cross * unit])
    return out, is_accurate & (size < limit * spread)


def _by_direct_sums(points: Points, targets: Floats, bounds: Ints, window: Window) -> Floats:
    """From every pair. The rows of `bounds` start and stop the run below, then the run above."""
    out = np.zeros((2 + 3 * window.degree, len(targets)))
    lengths = bounds[1::2] - bounds[::2]
    counts = lengths.sum(axis=0)
    occupied = np.flatnonzero(counts)
    batches = np.cumsum(counts[occupied]) // _PAIRS_AT_ONCE
    for batch in np.split(occupied, np.flatnonzero(np.diff(batches)) + 1) if len(occupied) else ():
        runs, starts = lengths[:, batch].T.ravel(), bounds[::2, batch].T.ravel()
        rows = np.arange(runs.sum()) + np.repeat(starts - (np.cumsum(runs) - runs), runs)
        out[:, batch] = _of_pairs(points.take(rows), targets[batch], counts[batch], window)
    return out


def _of_pairs(pairs: Points, targets: Floats, counts: Ints, window: Window) -> list[Floats]:
    """The local moments, from each target's `counts` points in turn."""
    firsts = np.cumsum(counts) - counts

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, firsts)

    weights = pairs.weights * window.shape(np.abs(pairs.x - targets.repeat(counts)) / window.reach)
    weight = total(weights)
    mean_y = ratio(total(weights * pairs.y), weight)
    if not window.degree:
        return [weight, mean_y]
    # Measured from the heaviest point, the spread is exact however little the others add to it.
    is_heaviest = weights == np.maximum.reduceat(weights, firsts).repeat(counts)
    origin = np.maximum.reduceat(np.where(is_heaviest, pairs.x, -np.inf), firsts)
    u = (pairs.x - origin.repeat(counts)) / window.reach
    mean_u = ratio(total(weights * u), weight)
    u -= mean_u.repeat(counts)
    weights *= u
    spread, cross = total(weights * u), total(weights * (pairs.y - mean_y.repeat(counts)))
    return [weight, mean_y, mean_u + (origin - targets) / window.reach, spread, cross]
