"""Local constant and local linear fits: their values, variances, leverages and leave-one-out errors."""

from typing import NamedTuple

import numpy as np

from betahat.solvers.smoothing.neighbours import Points, Window, local_moments, merge, ratio
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property


def _with_target_point(around: Floats, weights: Floats, y: Floats) -> Floats:
    """The local moments with one more point, at each target."""
    at_target = np.zeros(around.shape)
    at_target[0], at_target[1] = weights, y
    return merge(around, at_target)


def _share_slope(local: Floats) -> Floats:
    """How much a point's share in the fit grows with its u.

    Points at a single x determine no line, but if that x is the target, all lines agree there.
    """
    _, _, mean_u, spread, _ = local
    return np.where(mean_u == 0, 0.0, -mean_u / np.where(spread > 0, spread, np.nan))


def _local_fit(local: Floats) -> Floats:
    level = np.where(local[0] > 0, local[1], np.nan)
    return level if len(local) == 2 else level + _share_slope(local) * local[4]


class Sample:
    """The rows, with those that share an x pooled into one point. Callers silence NumPy's warnings."""

    def __init__(self, x: Floats, y: Floats, weights: Floats | None) -> None:
        # A shift that makes no value larger can only gain digits.
        self.shift = float(np.clip(0.0, y.min(), y.max()))
        self.y = y - self.shift
        self.weights = np.ones(len(x)) if weights is None else weights
        distinct, self.point_of_row = np.unique(x, return_inverse=True)
        self.has_ties = len(distinct) < len(x)
        totals = self._pooled(self.weights)
        self.points = Points(
            distinct, self._pooled(self.weights / totals[self.point_of_row] * self.y), totals
        )

    def ascending(self) -> "Sample":
        """The same rows in the order of x, so that going from points to rows reads memory in order."""
        order = np.argsort(self.point_of_row, kind="stable")
        return Sample(self.points.x[self.point_of_row[order]], self.y[order], self.weights[order])

    def _pooled(self, values: Floats) -> Floats:
        return np.bincount(self.point_of_row, values).astype(np.float64, copy=False)

    def _others(self, places: Ints) -> tuple[Floats, Floats]:
        """For each row, the weight and the mean of the other rows in the same place."""
        # Subtracting a row from its total is safe unless it is most of the total.
        is_most = self.weights > 0.75 * np.bincount(places, self.weights)[places]

        def without_row(values: Floats) -> Floats:
            rest = np.bincount(places, np.where(is_most, 0.0, values))[places]
            return np.where(is_most, rest, np.bincount(places, values)[places] - values)

        weights = without_row(self.weights)
        return weights, ratio(without_row(self.weights * self.y), weights)

    @cached_property
    def tied_rows(self) -> tuple[Floats, Floats]:
        return self._others(self.point_of_row)

    @cached_property
    def mean_of_others(self) -> Floats:
        return self._others(np.zeros_like(self.point_of_row))[1]

    def mean_square(self, errors: Floats) -> float:
        return float(np.mean(self.weights * errors * errors))


class Estimate(NamedTuple):
    value: Floats
    # For errors whose variance is 1 / weight.
    variance: Floats | None


def estimate(points: Points, window: Window, x: Floats, *, with_variance: bool = False) -> Estimate:
    """The curve at any x, in any order."""
    targets, places = np.unique(x, return_inverse=True)
    nearest = points.take(np.minimum(points.x.searchsorted(targets), len(points.x) - 1))
    at_target = np.where(nearest.x == targets, nearest.weights, 0.0), nearest.y
    local = _with_target_point(local_moments(points, targets, window), *at_target)
    value = _local_fit(local)[places]
    if not with_variance:
        return Estimate(value, None)
    squared = _with_target_point(
        local_moments(points, targets, window._replace(shape=window.shape.squared())), *at_target
    )
    variance = squared[0] / local[0] / local[0]
    if window.degree:
        share_slope = _share_slope(local)
        variance *= (1 + local[0] * share_slope * (squared[2] - local[2])) ** 2
        variance += share_slope * (share_slope * squared[3])
    return Estimate(value, variance[places])


class Smooth:
    """The smoother at the sample's own rows."""

    def __init__(self, sample: Sample, window: Window) -> None:
        self._sample = sample
        self._around = local_moments(sample.points, sample.points.x, window)

    @cached_property
    def _local(self) -> Floats:
        return _with_target_point(self._around, self._sample.points.weights, self._sample.points.y)

    @cached_property
    def values(self) -> Floats:
        """Less the sample's shift."""
        return _local_fit(self._local)[self._sample.point_of_row]

    @cached_property
    def leverage(self) -> Floats:
        each = 1 / (self._around[0] + self._sample.points.weights)
        if len(self._around) > 2:
            each -= _share_slope(self._local) * self._local[2]
        return np.asarray(self._sample.weights * each[self._sample.point_of_row])

    @cached_property
    def edf(self) -> float:
        return float(self.leverage.sum())

    @cached_property
    def left_out(self) -> Floats:
        """Each row's value from the other rows, less the shift; NaN where they give none."""
        sample = self._sample
        if not sample.has_ties:
            return _local_fit(self._around)[sample.point_of_row]
        return _local_fit(
            _with_target_point(self._around.take(sample.point_of_row, axis=1), *sample.tied_rows)
        )

    def loocv(self) -> float:
        return self._sample.mean_square(self._sample.y - self.left_out)

    def cv(self) -> float:
        """As `loocv`, but the mean of the others predicts a row that their curve does not reach.

        Otherwise one remote row would rule out every bandwidth too small to reach it.
        """
        sample = self._sample
        predicted = np.where(np.isnan(self.left_out), sample.mean_of_others, self.left_out)
        return sample.mean_square(sample.y - predicted)

    def gcv(self) -> float:
        residual_share = 1 - self.edf / len(self.values)
        return (
            self._sample.mean_square(self._sample.y - self.values) / residual_share**2
            if residual_share > 1e-9
            else np.inf
        )
