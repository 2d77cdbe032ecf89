"""The exponential families: variance, deviance, likelihood and random draws (McCullagh and Nelder, 1989)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from betahat.errors import BetahatError
from betahat.families.links import Mean
from betahat.families.series import SPACING, LogGrid, WithSeries, stirling_error
from betahat.support.arrays import Floats, Mask

# Totals over some rows, each of which can be added to its like.
Sums: TypeAlias = tuple[Any, ...]


def add_sums(one: Sums, other: Sums) -> Sums:
    return tuple(total + more for total, more in zip(one, other, strict=True))


def _log_gamma(x: Floats | float) -> Floats:
    from scipy.special import gammaln

    return np.asarray(gammaln(x))


def y_log_ratio(y: Floats, mean: Floats | float) -> Floats:
    """y log(y / mean), which is zero where y is."""
    return np.asarray(y * np.log((y + (y == 0)) / mean))


@dataclass(frozen=True)
class Distribution(ABC):
    """Its fields, if it has any, are its parameters."""

    name: ClassVar[str]
    # The links that it takes, the default one first.
    links: ClassVar[tuple[str, ...]]
    # The link, if it is among those, under which the observed information is the expected one.
    canonical: ClassVar[str | None] = None
    # Others under which the log-likelihood is concave, and those under which it is self-concordant too.
    concave_links: ClassVar[tuple[str, ...]] = ()
    self_concordant_links: ClassVar[tuple[str, ...]] = ()
    # Whether a maximum can lie where a mean is at the end of its range.
    has_edge: ClassVar[bool] = True
    # The open range of its mean.
    low: ClassVar[float] = 0.0
    high: ClassVar[float] = np.inf
    # Whether a response may lie at an end of that range.
    has_mass_at_ends: ClassVar[bool] = False
    # Whether it is a count, whose dispersion is one.
    is_discrete: ClassVar[bool] = False
    support: ClassVar[str] = "above zero"

    @property
    def loss_name(self) -> str:
        return f"{self.name} deviance"

    def saturated_gain(self, y: Floats) -> Floats | float:
        """Each row's log-likelihood at a mean of y, less that from which its loss is measured."""
        return 0.0

    def outside(self, y: Floats) -> Mask:
        return (y < self.low) | (y > self.high) if self.has_mass_at_ends else y <= self.low

    def first_guess(self, y: Floats, weights: Floats, average: float) -> Floats:
        """Means inside the range, close to the responses."""
        return np.maximum(y, 1e-10 * average) if self.low == 0 else y

    def signal(self, y: Floats, weights: Floats) -> float:
        """About the weighted sum of y² / variance, against which the deviance is rounded."""
        return float(np.add.reduce(weights))

    @abstractmethod
    def variance(self, mean: Mean) -> Floats: ...

    def over_variance(self, values: Floats, mean: Mean) -> Floats:
        """`values` over the variance, also where that itself would overflow."""
        return values / self.variance(mean)

    @abstractmethod
    def log_variance_slope(self, mean: Mean) -> Floats | float:
        """The derivative of the variance's logarithm by eta."""

    @abstractmethod
    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        """Half of each row's deviance, before its weight."""

    @abstractmethod
    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        """The part of the log-likelihood that no fit changes, and the amount of data."""

    def loglik(self, deviance: Floats, constant: float, amount: float) -> Floats:
        """The log-likelihood of any fit with this deviance. A dispersion is taken as R's AIC takes it."""
        if self.is_discrete:
            return constant - deviance / 2
        return np.asarray(constant - amount / 2 * (np.log(2 * np.pi * deviance / amount) + 1))

    @abstractmethod
    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        """Responses whose variance is the variance function over `precision`."""


@dataclass(frozen=True)
class Gaussian(Distribution):
    name = "gaussian"
    links = ("identity", "log", "inverse", "sqrt")
    canonical = "identity"
    low = -np.inf

    @property
    def loss_name(self) -> str:
        return "squared error"

    def signal(self, y: Floats, weights: Floats) -> float:
        return float(weights @ (y * y))

    def variance(self, mean: Mean) -> Floats:
        return np.ones_like(mean.value)

    def log_variance_slope(self, mean: Mean) -> float:
        return 0.0

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        return np.asarray(0.5 * np.square(y - mean.value))

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        return float(np.log(weights).sum()) / 2, len(y)

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        return mean + random.standard_normal(shape) / np.sqrt(precision)


@dataclass(frozen=True)
class Binomial(Distribution):
    """The response is the share of successes."""

    name = "binomial"
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    canonical = "logit"
    concave_links = ("logit", "probit", "cloglog", "log", "identity")
    high = 1.0
    has_mass_at_ends = True
    is_discrete = True
    support = "between 0 and 1"

    def first_guess(self, y: Floats, weights: Floats, average: float) -> Floats:
        return (weights * y + 0.5) / (weights + 1)

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.complement

    def log_variance_slope(self, mean: Mean) -> Floats:
        return mean.slope / mean.value - mean.slope / mean.complement

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        failures = 1.0 - y
        if y.dot(failures):
            return y_log_ratio(y, mean.value) + y_log_ratio(failures, mean.complement)
        # Each row is all successes or all failures, so one logarithm serves.
        return -np.log(y * mean.value + failures * mean.complement)

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        mixed = np.flatnonzero(y * (1 - y))
        y, trials = y[mixed], trials[mixed]
        ways = _log_gamma(trials + 1) - _log_gamma(trials * y + 1) - _log_gamma(trials * (1 - y) + 1)
        saturated = ways / trials + y_log_ratio(y, 1.0) + y_log_ratio(1 - y, 1.0)
        return float(weights[mixed] @ saturated), float(weights.sum())

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        trials = np.rint(precision)
        if not np.allclose(trials, precision, rtol=1e-9, atol=0):
            raise BetahatError("Binomial responses can be simulated only from whole numbers of trials.")
        if (trials == 1).all():
            return (random.random(shape) < mean).astype(np.float64)
        return np.asarray(random.binomial(trials.astype(np.int64), mean, shape) / trials)


@dataclass(frozen=True)
class Poisson(Distribution):
    name = "poisson"
    links = ("log", "identity", "sqrt")
    canonical: ClassVar[str | None] = "log"
    concave_links: ClassVar[tuple[str, ...]] = links
    has_mass_at_ends = True
    is_discrete = True
    support = "zero or more"

    def first_guess(self, y: Floats, weights: Floats, average: float) -> Floats:
        return y + min(average or 1.0, 1.0) / 2

    def signal(self, y: Floats, weights: Floats) -> float:
        return float(weights @ y) or float(weights.sum())

    def variance(self, mean: Mean) -> Floats:
        return mean.value

    def log_variance_slope(self, mean: Mean) -> Floats:
        return mean.slope / mean.value

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        return y_log_ratio(y, mean.value) - (y - mean.value)

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        return float(weights @ (y_log_ratio(y, 1.0) - y - _log_gamma(y + 1))), float(weights.sum())

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        return np.asarray(random.poisson(mean * precision, shape) / precision)


@dataclass(frozen=True)
class Gamma(Distribution, WithSeries):
    name = "gamma"
    links = ("inverse", "log", "identity", "sqrt")
    canonical = "inverse"
    concave_links = ("log",)
    self_concordant_links = ("log",)
    has_edge = False

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value

    def over_variance(self, values: Floats, mean: Mean) -> Floats:
        return values / mean.value / mean.value

    def log_variance_slope(self, mean: Mean) -> Floats:
        return 2 * mean.slope / mean.value

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        ratio = y / mean.value
        return np.asarray((ratio - 1) - np.log(ratio))

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        return -float(weights @ np.log(y)), float(weights.sum())

    def loglik(self, deviance: Floats, constant: float, amount: float) -> Floats:
        shape = amount / deviance
        # For a large shape the direct form cancels, and Stirling's series is exact.
        series = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
        each = np.where(shape > 1e4, series, shape * np.log(shape) - shape - _log_gamma(shape))
        return np.asarray(constant + amount * (each - 0.5))

    def grid(self, y: Floats, weights: Floats) -> LogGrid:
        return LogGrid.of(weights, np.ones(len(y)), SPACING)

    def saturated_loglik(self, grid: LogGrid, dispersion: float) -> float:
        """Less a constant. Each row's shape is its weight over the dispersion."""
        shapes = np.exp(grid.nodes * grid.spacing) / dispersion
        return float(grid.weights @ (np.log(shapes) / 2 - stirling_error(shapes)))

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        # A very skewed draw can underflow to zero, which no gamma model accepts back.
        return np.asarray(np.maximum(random.gamma(precision, mean / precision, shape), 1e-200 * mean))


@dataclass(frozen=True)
class InverseGaussian(Distribution):
    name = "inverse_gaussian"
    links = ("inverse_squared", "inverse", "log", "identity", "sqrt")
    canonical = "inverse_squared"
    concave_links = ("inverse",)

    def signal(self, y: Floats, weights: Floats) -> float:
        return float(np.sum(weights / y))

    def variance(self, mean: Mean) -> Floats:
        return mean.value * mean.value * mean.value

    def over_variance(self, values: Floats, mean: Mean) -> Floats:
        return values / mean.value / mean.value / mean.value

    def log_variance_slope(self, mean: Mean) -> Floats:
        return 3 * mean.slope / mean.value

    def half_deviance(self, y: Floats, mean: Mean) -> Floats:
        return np.asarray(0.5 * np.square(y / mean.value - 1) / y)

    def loglik_sums(self, y: Floats, weights: Floats, trials: Floats) -> Sums:
        return -1.5 * float(weights @ np.log(y)), float(weights.sum())

    def draw(
        self, random: np.random.Generator, mean: Floats, precision: Floats, shape: tuple[int, int]
    ) -> Floats:
        return np.asarray(np.maximum(random.wald(mean, precision, shape), 1e-200 * mean))
