"""Tweedie's distribution with variance φ μ^power, for a power between 1 and 2 (Jørgensen, 1987).

It is the sum of a Poisson number of gamma variables, so it is zero or else continuous. The log-likelihood is
the saturated one less deviance / 2φ. The saturated density is a series (Dunn and Smyth, 2005), and is smooth
in log y. So the rows' weights are moved onto a grid, and the series is summed there and not for each row.
"""

from dataclasses import dataclass
from math import copysign, exp, inf, log
from numbers import Real
from typing import Any, Self

import numpy as np

from betahat.errors import BetahatError, setting
from betahat.families.distributions import Sums
from betahat.families.links import Mean
from betahat.families.parameter import WithParameter
from betahat.families.series import SPACING, LogGrid, WithSeries, stirling_error
from betahat.support.arrays import Floats

_LEAST_POWER, _MOST_POWER = 1.01, 1.99
# Up to this expected number of gamma variables, the series is summed from its first term.
_FEW_EVENTS = 64.0
# Past this, the series has reached its asymptote.
_MOST_EVENTS = 1e12
# Past this, its derivatives would cancel, and the asymptote's are the better.
_MANY_EVENTS = 1e6
# With a greater shape the density has bumps, and the likelihood may have several maxima in the dispersion.
_SMOOTH_SHAPE = 2.0
_MOST_STEPS = 100
# The step in the position for central differences.
_NUDGE = 1e-3
_NEIGHBOURS = {0: "gaussian", 1: "quasipoisson", 2: "gamma", 3: "inverse_gaussian"}


def _log_series(log_events: Floats, shape: float) -> Floats:
    """log(y × density) at a mean of y, from the expected number of gamma variables and their shape.

    It is Wright's generalised Bessel function, with each term in Stirling's form so that none overflows.
    Two more rows hold its derivatives by `log_events`, from the mean and the variance of that number.
    """

    def total(expected: Floats, counts: Floats) -> Floats:
        gap = counts - expected
        terms = (1 + shape) * (gap - counts * np.log1p(gap / expected))
        terms -= np.add(*stirling_error(np.array([counts, shape * counts])))
        top = terms.max(axis=1)
        shares, slopes = np.exp(terms - top[:, None]), (1 + shape) * gap
        area = shares.sum(axis=1)
        slope, square = np.vecdot(shares, slopes) / area, np.vecdot(shares, slopes * slopes) / area
        return np.array([top + np.log(area), slope, square - slope * slope - (1 + shape) * expected[:, 0]])

    within = log_events.clip(-600.0, log(_MOST_EVENTS))
    events, sums = np.exp(within)[:, None], np.empty((3, len(within)))
    if (few := events[:, 0] < _FEW_EVENTS).any():
        most = events[few].max()
        sums[:, few] = total(events[few], np.arange(1.0, most + 9 * np.sqrt(most) + 12))
    if not few.all():
        # The terms form a bell, so two in each standard deviation give its area to full precision.
        strides = np.maximum(np.floor(np.sqrt(events[~few] / (1 + shape)) / 2), 1.0)
        counts = np.rint(events[~few]) + strides * np.arange(-40, 41)
        # A count that is out of range is moved to where its term is nothing.
        sums[:, ~few] = total(events[~few], np.where(counts > 0, counts, 9 * events[~few]))
        sums[0, ~few] += np.log(strides[:, 0])
        sums[1:, events[:, 0] > _MANY_EVENTS] = [[0.5], [0.0]]
    sums[0] += (log_events - within) * sums[1] + (log(shape) / 2 - log(2 * np.pi))
    return sums


@dataclass(frozen=True)
class Tweedie(WithParameter, WithSeries):
    """The position of the power is the logit of power - 1."""

    power: float | None = None

    name = "tweedie"
    links = ("log", "identity", "sqrt")
    concave_links = ("log",)
    self_concordant_links = ("log",)
    has_mass_at_ends = True
    support = "zero or more"
    parameter = "power"
    first_value = 1.5
    bounds = (log((_LEAST_POWER - 1) / (2 - _LEAST_POWER)), log((_MOST_POWER - 1) / (2 - _MOST_POWER)))

    def checked(self, value: object) -> float:
        if isinstance(value, Real) and 1 < float(value) < 2:
            return float(value)
        other = next(
            (name for power, name in _NEIGHBOURS.items() if type(value) in (int, float) and value == power),
            "",
        )
        advice = f" For that variance, use {setting('family', other)}." if other else ""
        raise BetahatError(f"power must be a number above 1 and below 2; got {value!r}.{advice}")

    @property
    def loss_name(self) -> str:
        return f"tweedie deviance at power {self.value}"

    @property
    def _shape(self) -> float:
        """That of each gamma variable."""
        return (2 - self.value) / (self.value - 1)

    @property
    def position(self) -> float:
        return -log(self._shape)

    def at(self, position: float) -> Self:
        ends = dict(zip(self.bounds, (_LEAST_POWER, _MOST_POWER), strict=True))
        return self.with_value(ends.get(position, 1 + 1 / (1 + exp(-position))))

    @property
    def estimate_notes(self) -> list[str]:
        if _LEAST_POWER < self.value < _MOST_POWER:
            return []
        nearest = "quasipoisson" if self.value < 1.5 else "gamma(log)"
        return [
            f"The estimate of power stopped at {self.value}, the end of its range, so the response may not "
            f"be Tweedie's. Give the power, or try {setting('family', nearest)}"
            + " if no response is zero" * (self.value > 1.5)
            + "."
        ]

    def first_guess(self, y: Floats, weights: Floats, average: float) -> Floats:
        return (y + (average or 1.0)) / 2

    def signal(self, y: Floats, weights: Floats) -> float:
        return float(weights @ y ** (2 - self.value)) or float(weights.sum())

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value ** (self.value - 1)

    def over_variance(self, values: Floats, mean: Mean) -> Floats:
        return values / mean.value / mean.value ** (self.value - 1)

    def log_variance_slope(self, mean: Mean) -> Floats:
        return self.value * (mean.slope / mean.value)

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        below, above, ratio = 1 - self.value, 2 - self.value, y / mean.value
        # This form keeps its digits where y is close to the mean.
        bend = np.expm1(below * np.log(ratio + (ratio == 0))) * (1 / below)
        return np.asarray(mean.value**above * (1 / above) * (ratio * bend - (ratio - 1)))

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        return self.grid(y, weights), float(weights.sum())

    def loglik(self, deviance: Floats, constant: Any, amount: float) -> Floats:
        """At the dispersion that makes it greatest."""
        return np.reshape(
            [self._profile(float(one), constant) for one in np.ravel(deviance)], np.shape(deviance)
        )

    def _profile(self, deviance: float, grid: LogGrid) -> float:
        if not len(grid.nodes):  # Zeros alone become certain as the dispersion grows.
            return 0.0
        if not 0 < deviance < np.inf:
            return np.inf if deviance == 0 else -deviance
        # Newton's method in the dispersion's logarithm.
        (position, stride), below, above = self._first_position(deviance, grid), -inf, inf
        for _ in range(_MOST_STEPS):
            misfit = deviance / 2 / exp(position)
            value, slope, curvature = self._saturated(grid, exp(position)) - [misfit, -misfit, misfit]
            step = -slope / curvature if curvature * stride < -abs(slope) else copysign(stride, slope)
            if abs(step) < 1e-6:
                return float(value + slope * step / 2)
            below, above = (position, above) if slope > 0 else (below, position)
            position = position + step if below < position + step < above else (below + above) / 2
        return float(value)

    def _first_position(self, deviance: float, grid: LogGrid) -> tuple[float, float]:
        """A logarithm of the dispersion near the best, and the longest step that is safe from there."""
        saddlepoint, shape = log(deviance / grid.weights.sum()), self._shape
        if shape <= _SMOOTH_SHAPE:
            return saddlepoint, 1.0
        # Beyond its bumps the series is all but straight, so a short table serves for every dispersion.
        stride = 0.1 / shape**0.5
        knots = np.concatenate([[-1e4], np.arange(-1.0, log(shape) + 2, stride), [1e4]])
        series, log_events = _log_series(knots, shape)[0], self._log_events(grid, 1.0)
        positions = saddlepoint + np.arange(-log(2 + 2 * shape), 2.0, stride)
        saturated = [grid.weights @ np.interp(log_events - position, knots, series) for position in positions]
        return float(positions[np.argmax(saturated - deviance / 2 / np.exp(positions))]), stride

    def grid(self, y: Floats, weights: Floats) -> LogGrid:
        return LogGrid.of(y, weights, SPACING / max(self._shape, 1.0))

    def _log_events(self, grid: LogGrid, dispersion: float) -> Floats:
        """At each node, the logarithm of the expected number of gamma variables."""
        return (2 - self.value) * grid.spacing * grid.nodes - log((2 - self.value) * dispersion)

    def _saturated(self, grid: LogGrid, dispersion: float) -> Floats:
        """The log-likelihood, and its two derivatives by the dispersion's logarithm."""
        value, slope, curvature = _log_series(self._log_events(grid, dispersion), self._shape)
        return np.asarray(np.array([value - grid.spacing * grid.nodes, -slope, curvature]) @ grid.weights)

    def saturated_loglik(self, grid: LogGrid, dispersion: float) -> float:
        return float(self._saturated(grid, dispersion)[0])

    def _nudged(self) -> list[Self]:
        return [self.at(self.position + step) for step in (-_NUDGE, 0.0, _NUDGE)]

    def parameter_sums(self, y: Floats, means: Floats, weights: Floats) -> Sums:
        deviances = [2 * weights @ near.half_deviance(y, Mean(means, means)) for near in self._nudged()]
        return self.grid(y, weights), *deviances

    def parameter_derivatives(self, sums: Sums) -> tuple[float, float]:
        grid, *deviances = sums
        if not len(grid.nodes):
            return np.nan, np.nan
        below, here, above = (
            float(near.loglik(np.array(deviance), grid, 0.0))
            for near, deviance in zip(self._nudged(), deviances, strict=True)
        )
        return (above - below) / (2 * _NUDGE), (above - 2 * here + below) / _NUDGE**2

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        power = self.value
        events = random.poisson(precision * mean ** (2 - power) / (2 - power), shape)
        return np.asarray(random.gamma(self._shape * events, (power - 1) * mean ** (power - 1) / precision))
