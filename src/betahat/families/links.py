"""Link functions: from the mean to the linear predictor eta, and back with derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Floats

# exp of this is finite, and so is its product with most numbers.
_FAR = 600.0


class Mean(NamedTuple):
    value: Floats
    # The derivative of the mean by eta.
    slope: Floats
    # 1 - value, where the link can give it without cancellation.
    rest: Floats | None = None
    # How far eta lies beyond the link's reach, if it does in any row. The rest is taken at the reach.
    excess: Floats | None = None

    @property
    def complement(self) -> Floats:
        return 1 - self.value if self.rest is None else self.rest


@dataclass(frozen=True)
class Link:
    name: str
    eta: Callable[[Floats], Floats]
    # `mean`, for an eta that is within reach.
    near_mean: Callable[[Floats], Mean]
    # The mean's second derivative over its first, as a function of eta and the mean.
    bend: Callable[[Floats, Floats], Floats | float]
    # The means at eta = -inf and +inf, where those are finite limits of a link that has no pole.
    limits: tuple[float | None, float | None] = (None, None)
    # The range of eta in which nothing underflows.
    reach: tuple[float, float] | None = None
    needs_positive_eta: bool = False
    # Beyond the reach: minus the logarithm of the chance that underflows, and its two derivatives by eta.
    # Without it, that is a straight line.
    tail: Callable[[Floats], tuple[Floats, Floats, Floats]] | None = None

    def mean(self, eta: Floats) -> Mean:
        if self.reach is None:
            return self.near_mean(eta)
        low, high = self.reach
        # On few rows the norm is the quickest bound, and it usually settles the matter.
        is_near = eta.size < 1_000 and np.vdot(eta, eta) < min(-low, high) ** 2
        if is_near or (low <= eta.min(initial=0.0) and eta.max(initial=0.0) <= high):
            return self.near_mean(eta)
        within = eta.clip(low, high)
        return self.near_mean(within)._replace(excess=eta - within)

    def __reduce__(self) -> tuple[Callable[[str], "Link"], tuple[str]]:
        return link_named, (self.name,)


def _log(eta: Floats) -> Mean:
    mean = np.exp(eta)
    return Mean(mean, mean)


def _logit(eta: Floats) -> Mean:
    odds = np.exp(eta)
    rest = np.reciprocal(odds + 1.0)
    mean = odds * rest
    return Mean(mean, mean * rest, rest)


def _probit(eta: Floats) -> Mean:
    from scipy.special import ndtr

    tail = ndtr(-np.abs(eta))
    middle = 1 - 2 * tail
    upper = middle * (eta > 0)
    return Mean(tail + upper, np.exp(-0.5 * eta * eta) / np.sqrt(2 * np.pi), tail + (middle - upper))


def _probit_tail(eta: Floats) -> tuple[Floats, Floats, Floats]:
    from scipy.special import erfcx, log_ndtr

    size = np.abs(eta)
    hazard = np.sqrt(2 / np.pi) / erfcx(size / np.sqrt(2))
    # Far out the difference would cancel, and its series is exact.
    curvature = np.where(size < 1e3, hazard * (hazard - size), 1 - 1 / np.maximum(size, 1.0) ** 2)
    return -log_ndtr(-size), np.copysign(hazard, eta), curvature


def _normal_quantile(mean: Floats) -> Floats:
    from scipy.special import ndtri

    return np.asarray(ndtri(mean))


def _cloglog(eta: Floats) -> Mean:
    hazard = np.exp(eta)
    rest = np.exp(-hazard)
    return Mean(-np.expm1(-hazard), hazard * rest, rest)


def _cloglog_tail(eta: Floats) -> tuple[Floats, Floats, Floats]:
    hazard, is_high = np.exp(np.minimum(eta, _FAR)), eta > 0
    return np.where(is_high, hazard, -eta), np.where(is_high, hazard, -1.0), hazard * is_high


def _cauchit(eta: Floats) -> Mean:
    return Mean(np.arctan2(1, -eta) / np.pi, (1 / np.pi) / (1 + eta * eta), np.arctan2(1, eta) / np.pi)


def _inverse(eta: Floats) -> Mean:
    mean = 1 / eta
    return Mean(mean, -mean * mean)


def _inverse_squared(eta: Floats) -> Mean:
    mean = 1 / np.sqrt(eta)
    return Mean(mean, -0.5 * mean / eta)


_PROBABILITY = (0.0, 1.0)

LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: Mean(eta, np.ones_like(eta)), lambda eta, mu: 0.0),
        Link("log", np.log, _log, lambda eta, mu: 1.0, (0.0, None), (-_FAR, _FAR)),
        Link(
            "logit",
            lambda mu: np.log(mu / (1.0 - mu)),
            _logit,
            lambda eta, mu: 1 - 2 * mu,
            _PROBABILITY,
            (-_FAR, _FAR),
        ),
        Link(
            "probit",
            _normal_quantile,
            _probit,
            lambda eta, mu: -eta,
            _PROBABILITY,
            (-36.0, 36.0),
            tail=_probit_tail,
        ),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            _cloglog,
            lambda eta, mu: 1 - np.exp(eta),
            _PROBABILITY,
            (-_FAR, np.log(_FAR)),
            tail=_cloglog_tail,
        ),
        Link(
            "cauchit",
            lambda mu: np.tan(np.pi * (mu - 0.5)),
            _cauchit,
            lambda eta, mu: -2 * eta / (1 + eta * eta),
            _PROBABILITY,
        ),
        Link("inverse", lambda mu: 1 / mu, _inverse, lambda eta, mu: -2 * mu),
        Link(
            "inverse_squared",
            lambda mu: 1 / (mu * mu),
            _inverse_squared,
            lambda eta, mu: -1.5 / eta,
            needs_positive_eta=True,
        ),
        Link(
            "sqrt",
            np.sqrt,
            lambda eta: Mean(eta * eta, 2 * eta),
            lambda eta, mu: 1 / eta,
            needs_positive_eta=True,
        ),
    )
}


def link_named(name: str) -> Link:
    return LINKS[name]
