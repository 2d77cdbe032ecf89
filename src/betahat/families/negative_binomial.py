"""The negative binomial: counts with variance μ + μ² / theta (Lawless, 1987).

Each formula is written as the Poisson's plus a remainder, so none cancels as theta grows.
"""

from dataclasses import dataclass
from math import exp, inf, log
from numbers import Real
from typing import Self

import numpy as np

from betahat.errors import BetahatError
from betahat.families.distributions import Poisson, Sums, y_log_ratio
from betahat.families.links import Mean
from betahat.families.parameter import WithParameter
from betahat.families.series import stirling_error
from betahat.support.arrays import Floats

# An estimate that reaches the second is infinite.
_LEAST_THETA, _MOST_THETA = 1e-10, 1e12


def _tally(y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct counts with their total weights, where that spares most of the gamma functions."""
    if y.max(initial=0.0) < len(y) and ((counts := y.astype(np.intp)) == y).all():
        totals = np.bincount(counts, weights)
        return np.flatnonzero(totals).astype(np.float64), totals[totals != 0]
    return y, weights


def _log_ratio(y: Floats, means: Floats, theta: float) -> Floats:
    """log((y + theta) / (mean + theta)), to full precision whether the ratio is near one or near zero."""
    gap = y - means
    return np.asarray(np.copysign(np.log1p(np.abs(gap) / (np.minimum(y, means) + theta)), gap))


@dataclass(frozen=True)
class NegativeBinomial(WithParameter, Poisson):
    """The position of theta is its logarithm."""

    theta: float | None = None

    name = "negative_binomial"
    canonical = None
    concave_links = ("log",)
    self_concordant_links = ("log",)
    parameter = "theta"
    first_value = 1.0
    limit = inf
    bounds = (log(_LEAST_THETA), log(_MOST_THETA))

    def checked(self, value: object) -> float:
        if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
            raise BetahatError(f"theta must be a number above zero; got {value!r}.")
        return float(value)

    @property
    def loss_name(self) -> str:
        """Losses are measured from the Poisson's saturated likelihood, so that any thetas compare."""
        return Poisson().loss_name

    @property
    def position(self) -> float:
        return log(min(self.value, _MOST_THETA))

    def at(self, position: float) -> Self:
        return self.with_value(exp(position) if position < self.bounds[1] else inf)

    def variance(self, mean: Mean) -> Floats:
        return mean.value * (1 + mean.value / self.value)

    def over_variance(self, values: Floats, mean: Mean) -> Floats:
        return values / mean.value / (1 + mean.value * (1 / self.value))

    def log_variance_slope(self, mean: Mean) -> Floats:
        return mean.slope / mean.value + mean.slope / (mean.value + self.value)

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        if (theta := self.value) == inf:
            return super().half_deviance(y, mean)
        return y_log_ratio(y, mean.value) - (y + theta) * _log_ratio(y, mean.value, theta)

    def saturated_gain(self, y: Floats) -> Floats:
        """Each row's log-likelihood at a mean of y, less the Poisson's."""
        theta = self.value
        return np.asarray(stirling_error(y + theta) - stirling_error(theta) - np.log1p(y / theta) / 2)

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        y, weights = _tally(y, weights)
        constant, amount = super().loglik_sums(y, weights, weights)
        return constant + float(weights @ self.saturated_gain(y)), amount

    def parameter_sums(self, y: Floats, means: Floats, weights: Floats) -> Sums:
        theta = min(self.value, _MOST_THETA)
        # From the deviance.
        change = (y - means) / (means + theta)
        first = theta * (weights @ (_log_ratio(y, means, theta) - change))
        second = theta**2 * (weights @ (change * change / (y + theta)))
        # From the saturated log-likelihood.
        y, weights = _tally(y, weights)
        slope, bend = (stirling_error(y + theta, order) - stirling_error(theta, order) for order in (1, 2))
        share = y / (y + theta)
        first += weights @ (theta * slope + share / 2)
        second += weights @ (theta**2 * bend - share * (1 - share / 2))
        return float(first), float(first + second)

    def parameter_derivatives(self, sums: Sums) -> tuple[float, float]:
        return sums[0], sums[1]

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        if self.value < inf:
            mean = random.gamma(size := self.value * precision, mean / size, shape)
        return super().draw(random, mean, precision, shape)
