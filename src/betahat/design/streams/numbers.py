"""Summaries of a streamed column. Each takes a pass over the parts, whose results are merged."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat.design.bases.numbers import Numbers, interpolated
from betahat.design.bases.polynomials import distinct_up_to, recurrence
from betahat.design.streams import ranks
from betahat.design.streams.ranks import Sketch, order_statistics
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property

# Does work on each part's numbers, and merges the results. None means that there was nothing to merge.
Pass: TypeAlias = Callable[[Callable[[Floats], Any], Callable[[Any, Any], Any]], Any]


class _Summary(NamedTuple):
    """The count, range, mean, sum of squares about the mean and quantile sketch of some values."""

    size: int
    low: float
    high: float
    mean: float
    squares: float
    sketch: Sketch

    @staticmethod
    def of(values: Floats) -> "_Summary | None":
        if not len(values):
            return None
        ordered, mean = np.sort(values), float(values.mean())
        sketch, low, high = Sketch.of(ordered, ranks.MOST_FROM_A_PART), float(ordered[0]), float(ordered[-1])
        ordered -= mean
        return _Summary(len(values), low, high, mean, float(ordered @ ordered), sketch)

    def merged(self, other: "_Summary") -> "_Summary":
        """The mean and the squares are updated as by Chan, Golub and LeVeque (1979)."""
        size, gap = self.size + other.size, other.mean - self.mean
        return _Summary(
            size,
            min(self.low, other.low),
            max(self.high, other.high),
            self.mean + gap * (other.size / size),
            self.squares + other.squares + gap * gap * (self.size * other.size / size),
            self.sketch.merged(other.sketch, ranks.MOST_KEPT // 4),
        )


class _Quadrature(NamedTuple):
    """A quadrature rule: weighted points, measured from an origin."""

    origin: float
    points: Floats
    weights: Floats

    @staticmethod
    def gauss(origin: float, x: Floats, weights: Floats | None, size: int) -> "_Quadrature":
        """At most `size` points with the same moments up to 2 * size - 1 (Golub and Welsch, 1969)."""
        if (distinct := distinct_up_to(x, size)) is not None:
            return _Quadrature(
                origin, distinct, np.bincount(distinct.searchsorted(x), weights).astype(np.float64)
            )
        centres, norms = recurrence(x, weights, size)
        points, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms[1:-1], -1))
        return _Quadrature(origin, points, (norms[0] * vectors[0]) ** 2)


class ScatteredNumbers(Numbers):
    def __init__(self, one_pass: Pass) -> None:
        self._pass = one_pass

    @cached_property
    def _summary(self) -> _Summary:
        found = self._pass(_Summary.of, _Summary.merged)
        return found or _Summary(0, np.nan, np.nan, np.nan, np.nan, Sketch.of(np.empty(0), 1))

    def __len__(self) -> int:
        return self._summary.size

    def extent(self) -> tuple[float, float]:
        return self._summary.low, self._summary.high

    def total(self) -> float:
        return float(self._pass(np.sum, np.add) or 0.0)

    def mean(self) -> float:
        summary = self._summary
        return summary.mean if np.isfinite(summary.high - summary.low) else summary.low + summary.high

    def squares_about(self, centre: float) -> float:
        gap = self.mean() - centre
        return self._summary.squares + len(self) * gap * gap

    def quantiles(self, probabilities: Floats) -> Floats:
        return interpolated(
            len(self),
            probabilities,
            lambda wanted: order_statistics(self._pass, self._summary.sketch, *self.extent(), wanted),
        )

    def within(self, low: float, high: float) -> Numbers:
        return ScatteredNumbers(
            lambda work, merge: self._pass(lambda x: work(x[(x >= low) & (x <= high)]), merge)
        )

    def quadrature(self, degree: int) -> tuple[float, Floats, Floats | None]:
        def work(x: Floats) -> _Quadrature | None:
            # One of the values, so that numbers far from zero keep their differences exactly.
            origin = float(x[np.abs(x - x.mean()).argmin()]) if len(x) else 0.0
            return _Quadrature.gauss(origin, x - origin, None, degree + 1) if len(x) else None

        def merge(one: _Quadrature, other: _Quadrature) -> _Quadrature:
            points = np.append(one.points, other.points + (other.origin - one.origin))
            return _Quadrature(one.origin, points, np.append(one.weights, other.weights))

        rule: _Quadrature = self._pass(work, merge) or _Quadrature(0.0, np.empty(0), np.empty(0))
        return rule
