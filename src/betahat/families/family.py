"""A family is a distribution and a link. It gives each row's share of the deviance and its derivatives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betahat.errors import BetahatError, choose, listing, row_name, setting, spelled, warn
from betahat.families.calls import read_call
from betahat.families.distributions import Binomial, Distribution, Gamma, Gaussian, InverseGaussian, Poisson
from betahat.families.links import LINKS, Link, Mean
from betahat.families.negative_binomial import NegativeBinomial
from betahat.families.parameter import WithParameter
from betahat.families.tweedie import Tweedie
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property
from betahat.support.text import count

DISTRIBUTIONS: dict[str, Distribution] = {
    distribution.name: distribution
    for distribution in (
        Gaussian(),
        Binomial(),
        Poisson(),
        Gamma(),
        InverseGaussian(),
        NegativeBinomial(),
        Tweedie(),
    )
}
FAMILIES = (*DISTRIBUTIONS, "quasibinomial", "quasipoisson")
_R_SPELLINGS = {"1/mu^2": "inverse_squared"}


class Derivatives(NamedTuple):
    """Of each row's log-likelihood by its eta, at dispersion one: the first, and minus the second."""

    score: Floats
    information: Floats


def _wrong_share(y: Floats, excess: Floats) -> Floats:
    """In a row beyond the link's reach, the share of its trials that have the all but impossible outcome."""
    return np.where(excess > 0, 1 - y, np.where(excess < 0, y, 0.0))


@dataclass(frozen=True)
class Family:
    distribution: Distribution
    link: Link
    # Whether only the distribution's mean and variance are taken, times a dispersion.
    is_quasi: bool = False
    # Those of a response of categories, each of which has a mean of its own.
    levels: tuple[str, ...] = ()
    # Whether each fit estimates the distribution's parameter. In a fit's own family, that holds the estimate.
    estimates_parameter: bool = False

    @property
    def name(self) -> str:
        return "quasi" * self.is_quasi + self.distribution.name

    @property
    def target(self) -> str:
        """What of the response is predicted."""
        return "mean"

    @property
    def with_parameter(self) -> WithParameter | None:
        """The distribution, if it has a parameter."""
        return self.distribution if isinstance(self.distribution, WithParameter) else None

    @property
    def parameters(self) -> dict[str, float]:
        """The distribution's parameter by name, if it has one."""
        return {known.parameter: known.value} if (known := self.with_parameter) else {}

    @property
    def label(self) -> str:
        """The name, with any parameter that was given."""
        given = {} if self.estimates_parameter else self.parameters
        return self.name + "".join(f"({name} = {value})" for name, value in given.items())

    @property
    def before_fitting(self) -> "Family":
        """With a parameter that is to be estimated at the value from which the search starts."""
        if not (self.estimates_parameter and (known := self.with_parameter)):
            return self
        return replace(self, distribution=known.with_value(known.first_value))

    @property
    def notes(self) -> list[str]:
        """What is amiss with an estimate of the parameter."""
        return known.estimate_notes if self.estimates_parameter and (known := self.with_parameter) else []

    @property
    def link_names(self) -> tuple[str, ...]:
        """Those of its linear predictors, if it has several."""
        return ()

    def columns(self, name: str, values: Floats) -> dict[str, Floats]:
        """Values by row as columns of a table: one, or one for each level or linear predictor."""
        if values.ndim == 1:
            return {name: values}
        parts = self.levels if len(values) == len(self.levels) else self.link_names
        return {f"{name}_{part}": row for part, row in zip(parts, values, strict=True)}

    @property
    def is_ordered(self) -> bool:
        """Whether the model uses the order of the `levels`."""
        return False

    @cached_property
    def is_linear(self) -> bool:
        """Whether the deviance is a sum of squares of a linear model's residuals."""
        return self.name == "gaussian" and self.link.name == "identity"

    @cached_property
    def estimates_dispersion(self) -> bool:
        return self.is_quasi or not self.distribution.is_discrete

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the observed and the expected information are the same."""
        return self.link.name == self.distribution.canonical

    @cached_property
    def _slope_is_variance(self) -> bool:
        return self.is_canonical and self.link.name in ("identity", "log", "logit")

    @property
    def is_self_concordant(self) -> bool:
        """Whether the logarithm of a row's observed information changes no faster than its eta."""
        return self._slope_is_variance or self.link.name in self.distribution.self_concordant_links

    @cached_property
    def is_constrained(self) -> bool:
        """Whether some values of eta give no valid mean."""
        low, high = self.link.limits
        reaches_past = (low is None and self.distribution.low > -np.inf) or (
            high is None and self.distribution.high < np.inf
        )
        return reaches_past or self.link.needs_positive_eta

    @cached_property
    def edges(self) -> list[tuple[float, float]]:
        """The ends of the valid eta that a maximum can lie on, each with the sign of the way in."""
        if not (self.is_constrained and self.distribution.has_edge):
            return []
        if self.distribution.high == np.inf:
            return [(0.0, 1.0)]
        return [(0.0, -1.0)] if self.link.name == "log" else [(0.0, 1.0), (1.0, -1.0)]

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is sure to have one maximum at most."""
        return self.is_canonical or self.link.name in self.distribution.concave_links

    def accepts(self, eta: Floats, mean: Floats) -> bool:
        if not (self.is_constrained and len(eta)):
            return True
        in_range = self.distribution.low < mean.min() and mean.max() < self.distribution.high
        return bool(in_range and not (self.link.needs_positive_eta and eta.min() <= 0))

    def half_deviances(self, y: Floats, eta: Floats, mean: Mean) -> Floats:
        """Half of each row's deviance, before its weight.

        Beyond the link's reach it follows the link's tail, or else the parabola that it has there. For
        the log and logit links that is the true straight line, so one wild row keeps its true pull.
        """
        halves = self.distribution.half_deviance(y, mean)
        if mean.excess is None:
            return halves
        if tail := self.link.tail:
            return halves + _wrong_share(y, mean.excess) * (tail(eta)[0] - tail(eta - mean.excess)[0])
        score, information = self.derivatives(
            y, None, eta - mean.excess, mean._replace(excess=None), observed=True
        )
        return halves + mean.excess * (np.maximum(information, 0.0) * mean.excess / 2 - score)

    @property
    def deviance_name(self) -> str:
        """What a fit's `deviance` is called in a report."""
        return "deviance"

    @property
    def loss_name(self) -> str:
        """What `losses` gives. Those of two families can be compared only if this is the same."""
        return self.distribution.loss_name

    def losses(self, y: Floats, eta: Floats) -> Floats:
        """How badly each row is predicted, before its weight."""
        with np.errstate(all="ignore"):
            losses = 2 * (
                self.half_deviances(y, eta, self.link.mean(eta)) - self.distribution.saturated_gain(y)
            )
        # Under separation a prediction is certain, and so is either exact or infinitely wrong.
        return np.where(np.isinf(eta), np.where(y == self.inverse_link(eta), 0.0, np.inf), losses)

    def deviance(self, y: Floats, weights: Floats | None, eta: Floats, mean: Mean) -> float:
        halves = self.half_deviances(y, eta, mean)
        return 2 * float(np.add.reduce(halves, None) if weights is None else halves @ weights)

    def derivatives(
        self, y: Floats, weights: Floats | None, eta: Floats, mean: Mean, *, observed: bool = False
    ) -> Derivatives:
        """With the expected information, as in iteratively reweighted least squares, or the observed."""
        score, expected = y - mean.value, mean.slope
        information = expected
        if not self._slope_is_variance:
            ratio = self.distribution.over_variance(mean.slope, mean)
            score = score * ratio
            information = expected = expected * ratio
            if not self.is_canonical and (observed or mean.excess is not None):
                bend = self.link.bend(eta if mean.excess is None else eta - mean.excess, mean.value)
                information = expected - score * (bend - self.distribution.log_variance_slope(mean))
        if mean.excess is not None and self.link.tail:
            (_, slope, curvature), share = self.link.tail(eta), _wrong_share(y, mean.excess)
            score = np.where(mean.excess, -share * slope, score)
            information = np.where(mean.excess, share * curvature, information)
        elif mean.excess is not None:
            score = score - np.maximum(information, 0.0) * mean.excess
        information = information if observed else expected
        return (
            Derivatives(score, information)
            if weights is None
            else Derivatives(score * weights, information * weights)
        )

    def information_slope(self, y: Floats, weights: Floats | None, eta: Floats, *, observed: bool) -> Floats:
        """The derivative of each row's information by its eta."""
        if self._slope_is_variance:
            mean = self.link.mean(eta)
            return mean.slope * self.link.bend(eta, mean.value) * (1.0 if weights is None else weights)
        # A link with a pole or an edge at zero has no scale of its own. The differences keep 8 digits.
        step = 1e-4 * (np.abs(eta) + 1e-100 if self.link.limits[0] is None else 1.0)
        if self.link.name in ("identity", "log") and self.distribution.high == 1:
            step = np.minimum(step, 1e-4 * np.abs(self.link.eta(np.ones(1)) - eta))
        above, below = (
            self.derivatives(y, weights, near, self.link.mean(near), observed=observed).information
            for near in (eta + step, eta - step)
        )
        return np.asarray((above - below) / (2 * step))

    def curvature(self, y: Floats, eta: Floats, mean: Mean) -> Floats:
        """Each row's observed information, kept above zero."""
        expected = self.derivatives(y, None, eta, mean).information
        if self.is_canonical:
            return expected
        observed = self.derivatives(y, None, eta, mean, observed=True).information
        return np.asarray(np.maximum(observed, 1e-3 * expected))

    def escapes(self, y: Floats) -> Floats:
        """For each row, -1 or 1 if its likelihood keeps rising as eta runs off that way, else 0."""
        low, high = self.link.limits
        ways = np.zeros(len(y))
        if self.distribution.has_mass_at_ends:
            ways += 0 if high is None else y == high
            ways -= 0 if low is None else y == low
        return ways

    def inverse_link(self, eta: Floats) -> Floats:
        """The mean, with its exact limit where eta is infinite."""
        with np.errstate(all="ignore"):
            mean = np.array(np.exp(eta) if self.link.name == "log" else self.link.mean(eta).value)
        for end, limit in zip((-np.inf, np.inf), self.link.limits, strict=True):
            if limit is not None:
                mean[eta == end] = limit
        return mean

    def limits_of_mean(self, eta: Floats, ends: Floats) -> Floats:
        """The lower and upper limits on the response scale, from the two ends of a band around `eta`."""
        if self.link.needs_positive_eta or self.link.name == "inverse":
            # Past zero the link turns back or has its pole, so the band stops there.
            ends = np.where(ends * eta < 0, np.copysign(0.0, eta), ends)
        return ends if self.is_linear else np.sort([self.inverse_link(end) for end in ends], axis=0)

    def checked_means(self, eta: Floats) -> Floats:
        """The means of new rows, with a warning if some are impossible."""
        if self.is_linear:
            return eta
        mean = self.inverse_link(eta)
        invalid = (mean < self.distribution.low) | (mean > self.distribution.high)
        if (invalid := invalid | (self.link.needs_positive_eta & (eta < 0))).any():
            warn(
                f"The {self.link.name} link gives no valid {self.name} mean in "
                f"{count(int(invalid.sum()), 'row')}, first {row_name(int(invalid.argmax()))}: "
                "the model does not hold that far from its data."
            )
        return mean


GAUSSIAN = Family(Gaussian(), LINKS["identity"])


def _read_text(family: object, link: str | None) -> tuple[Family, str | None]:
    """The family with any parameter that the text holds, and the name of its link if one is given."""
    if not isinstance(family, str):
        raise BetahatError(
            f'family must be text, such as "poisson" or "binomial(probit)"; got a {type(family).__name__}. '
            "It comes after the data, as in glm(formula, data, family)."
        )
    return _read_call(family, link if link is None else str(link))


@lru_cache(maxsize=64)
def _read_call(family: str, link: str | None) -> tuple[Family, str | None]:
    name, inner, parameters = read_call(family, link)
    if name in ("logit", "logistic", "probit"):
        binomial = f"binomial({name.replace('logistic', 'logit')})"
        raise BetahatError(f"{family!r} is not a family. Write {setting('family', binomial)}.")
    if inner and link and _R_SPELLINGS.get(inner, inner) != _R_SPELLINGS.get(str(link), link):
        raise BetahatError(f"The link is given twice, as {inner} and as {link}. Give one.")
    distribution = DISTRIBUTIONS[choose("family", name, FAMILIES).removeprefix("quasi")]
    plain = Family(
        distribution,
        LINKS[distribution.links[0]],
        name.startswith("quasi"),
        estimates_parameter=isinstance(distribution, WithParameter),
    )
    return _given(plain, parameters), inner or link


def _given(family: Family, parameters: Mapping[str, object]) -> Family:
    for name, value in parameters.items():
        if value is None:
            continue
        if not (distribution := family.with_parameter) or name != distribution.parameter:
            owner = next(key for key, known in DISTRIBUTIONS.items() if hasattr(known, name))
            raise BetahatError(
                f"{spelled(name)} goes with {setting('family', owner)}, not with the {family.name} family."
            )
        given = distribution.with_value(distribution.checked(value))
        family = replace(family, distribution=given, estimates_parameter=False)
    return family


def read_family(family: str | Family, link: str | None, **parameters: object) -> Family:
    """From a name or R's call. `update` passes a fit's family, which keeps whatever is not given anew."""
    if not isinstance(family, Family):
        family, link = _read_text(family, link)
        for name, value in family.parameters.items():
            if value is not None and parameters.get(name) not in (None, value):
                raise BetahatError(
                    f"{name} is given twice, as {value:g} and as {parameters[name]}. Give one."
                )
    if link is not None:
        link, allowed = choose("link", _R_SPELLINGS.get(str(link), link), LINKS), family.distribution.links
        if link not in allowed:
            raise BetahatError(
                f"The {family.name} family cannot take the {link} link. It takes: {listing(allowed)}."
            )
        family = replace(family, link=LINKS[link])
    return _given(family, parameters)
