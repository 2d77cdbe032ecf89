"""Families for a response of K categories, which have K - 1 linear predictors.

Arrays have a row for each predictor or category, and a column for each row of data.
"""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.families.distributions import Binomial
from betahat.families.family import Family
from betahat.support.arrays import Floats, Ints


@dataclass(frozen=True)
class Multinomial(Binomial):
    name = "multinomial"


@dataclass(frozen=True)
class CategoricalFamily(Family):
    @property
    def loss_name(self) -> str:
        return "binomial deviance" if len(self.levels) == 2 else "multinomial deviance"

    @abstractmethod
    def pull_back(self, eta: Floats, amounts: Floats) -> Floats:
        """The derivatives by eta of the sum of each category's probability times its amount."""

    @abstractmethod
    def scores(self, y: Ints, eta: Floats) -> Floats:
        """The derivatives by eta of each row's log-likelihood."""

    def checked_means(self, eta: Floats) -> Floats:
        return self.inverse_link(eta)


@dataclass(frozen=True)
class BaselineLogits(CategoricalFamily):
    """Each predictor is the log odds of a category against the first."""

    @property
    def link_names(self) -> tuple[str, ...]:
        return self.levels[1:]

    def softmax(self, eta: Floats) -> tuple[Floats, Floats]:
        """The probabilities, and the logarithm of the sum of the odds."""
        top = eta.max(axis=0, initial=0.0)
        chances = np.empty((len(eta) + 1, eta.shape[1]))
        np.negative(top, out=chances[0])
        np.subtract(eta, top, out=chances[1:])
        total = np.exp(chances, out=chances).sum(axis=0)
        chances /= total
        return chances, top + np.log(total)

    def inverse_link(self, eta: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.softmax(eta)[0]

    def losses(self, y: Floats, eta: Floats) -> Floats:
        observed = np.where(y > 0, eta[y.astype(np.intp) - 1, np.arange(len(y))], 0.0)
        return 2 * (self.softmax(eta)[1] - observed)

    def scores(self, y: Ints, eta: Floats) -> Floats:
        return np.asarray((y == np.arange(1, len(self.levels))[:, None]) - self.inverse_link(eta)[1:])

    def pull_back(self, eta: Floats, amounts: Floats) -> Floats:
        chances = self.inverse_link(eta)
        return np.asarray((chances * (amounts - np.sum(amounts * chances, axis=0)))[1:])


class Interval(NamedTuple):
    """Of the probability p that the latent variable lies between each row's two thresholds."""

    minus_log: Floats
    # The density at the upper and the lower threshold, over p; and the slopes of its logarithm there.
    upper: Floats
    lower: Floats
    upper_bend: Floats | float
    lower_bend: Floats | float


@dataclass(frozen=True)
class CumulativeLinks(CategoricalFamily):
    """Each predictor is the link of the probability of a category or a lower one (McCullagh, 1980)."""

    @property
    def name(self) -> str:
        return "ordinal"

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def is_canonical(self) -> bool:
        return False

    @property
    def link_names(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.levels))

    def inverse_link(self, eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            mean = self.link.mean(eta)
        below, above = np.diff(mean.value, axis=0), -np.diff(mean.complement, axis=0)
        # Each difference is taken in the tail where it does not cancel.
        return np.vstack([mean.value[0], np.where(eta[:-1] > 0, above, below), mean.complement[-1]])

    def interval(self, y: Ints, upper: Floats, lower: Floats) -> Interval:
        """The last category has no upper threshold and the first no lower, so those entries are ignored."""
        link, has_upper, has_lower = self.link, y < len(self.levels) - 1, y > 0
        high, low = link.mean(upper), link.mean(lower)
        chance = np.where(
            has_lower & (~has_upper | (lower > 0)),
            low.complement - has_upper * high.complement,
            high.value - has_lower * low.value,
        )
        found = [-np.log(chance), has_upper * high.slope / chance, has_lower * low.slope / chance]
        if link.reach and (high.excess is not None or low.excess is not None):
            # A wild row lies wholly in one tail, where only logarithms can be held.
            is_low, is_high = has_upper & (upper < link.reach[0]), has_lower & (lower > link.reach[1])
            tail = link.tail or (lambda x: (np.abs(x), np.sign(x), x * 0))
            ends = [tail(end)[:2] for end in (upper, lower)]
            depths = [
                np.where(has, end[0], np.inf) for has, end in zip((has_upper, has_lower), ends, strict=True)
            ]
            near, far = np.minimum(*depths), np.maximum(*depths)
            exact = near - np.log(-np.expm1(near - far))
            ratios = [np.abs(end[1]) * np.exp(exact - depth) for end, depth in zip(ends, depths, strict=True)]
            found = [np.where(is_low | is_high, a, b) for a, b in zip([exact, *ratios], found, strict=True)]
            # A threshold in the other tail has no density left.
            found[1] = np.where(is_low | is_high | (upper <= link.reach[1]), found[1], 0.0)
            upper, lower = np.minimum(upper, 600.0), np.minimum(lower, 600.0)
        return Interval(
            found[0], found[1], found[2], link.bend(upper, high.value), link.bend(lower, low.value)
        )

    def _interval_of(self, y: Ints, eta: Floats) -> Interval:
        rows = np.arange(len(y))
        with np.errstate(all="ignore"):
            return self.interval(y, eta[np.minimum(y, len(eta) - 1), rows], eta[np.maximum(y - 1, 0), rows])

    def losses(self, y: Floats, eta: Floats) -> Floats:
        return 2 * self._interval_of(y.astype(np.intp), eta).minus_log

    def scores(self, y: Ints, eta: Floats) -> Floats:
        found, thresholds = self._interval_of(y, eta), np.arange(len(eta))[:, None]
        return np.asarray((y == thresholds) * found.upper - (y == thresholds + 1) * found.lower)

    def pull_back(self, eta: Floats, amounts: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.link.mean(eta).slope * -np.diff(amounts, axis=0))
