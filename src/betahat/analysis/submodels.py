"""The deviance of a fit's model with fewer columns, which is all that the tests of terms need."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import BetahatError, warn
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.glm.restricted import Restriction
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.lm import LinearFit


class Drop(NamedTuple):
    """What some columns add to a model: degrees of freedom, and a fall in deviance."""

    df: int
    deviance: float
    # The rank and the deviance of the model with them.
    rank: int
    remaining: float


class Submodels(ABC):
    def __init__(self, fit: LinearPredictorFit) -> None:
        self.fit = fit
        self.design = fit._model.design

    @abstractmethod
    def deviance(self, columns: Ints) -> tuple[int, float]:
        """The rank and deviance of the model that has only `columns`."""

    def dispersion(self, columns: Ints) -> float:
        """The dispersion as the model with only `columns` estimates it."""
        rank, deviance = self.deviance(columns)
        return deviance / (self.fit.nobs - rank) if rank < self.fit.nobs else np.nan

    def gain(self, columns: Ints, given: Ints) -> Drop:
        """What `columns` add to the model that has the `given` ones."""
        (small_rank, small), (large_rank, large) = (
            self.deviance(given),
            self.deviance(np.union1d(given, columns)),
        )
        return Drop(
            large_rank - small_rank,
            max(small - large, 0.0) if large_rank > small_rank else 0.0,
            large_rank,
            large,
        )

    def last(self, columns: Ints) -> Drop:
        """What `columns` add to all the others."""
        return self.gain(columns, np.setdiff1d(np.arange(self.design.width), columns))

    def in_order(self) -> list[Drop]:
        """What each term adds to those before it."""
        bounds = self.design.bounds
        return [self.gain(np.arange(start, stop), np.arange(start)) for start, stop in pairwise(bounds)]

    @abstractmethod
    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        """AIC on the scale that R's `step` and `drop1` print."""


class LinearSubmodels(Submodels):
    """Every answer comes from the fit's triangle, without another look at the rows."""

    fit: LinearFit

    def deviance(self, columns: Ints) -> tuple[int, float]:
        triangle = self.fit._triangle.select(columns)
        return triangle.rank, triangle.rss

    def last(self, columns: Ints) -> Drop:
        return Drop(*self.fit._triangle.cost_of_dropping(columns), self.fit.rank, self.fit.deviance)

    def in_order(self) -> list[Drop]:
        triangle = self.fit._triangle
        kept, gains = triangle.kept, triangle.effects**2
        return [
            Drop(
                int(kept[start:stop].sum()),
                gains[start:stop].sum(),
                int(kept[:stop].sum()),
                triangle.rss + gains[stop:].sum(),
            )
            for start, stop in pairwise(self.design.bounds)
        ]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(self.fit.nobs * np.log(deviance / self.fit.nobs) + penalty * rank)


class GeneralizedSubmodels(Submodels):
    """Each answer is a fit on the rows already encoded, started from the whole fit."""

    fit: GeneralizedLinearFit

    def __init__(self, fit: GeneralizedLinearFit) -> None:
        super().__init__(fit)
        self._known: dict[tuple[int, ...], Restriction] = {}

    def _restricted(self, columns: Ints) -> Restriction:
        key = tuple(sorted(columns.tolist()))
        if key not in self._known:
            self._known[key] = self.fit._restrictions.fit(np.array(key, dtype=np.intp))
        return self._known[key]

    def deviance(self, columns: Ints) -> tuple[int, float]:
        if len(columns) == self.design.width:
            return self.fit.rank, self.fit.deviance
        rank, top = self._restricted(columns)
        return rank, top.deviance

    def dispersion(self, columns: Ints) -> float:
        if len(columns) == self.design.width or not self.fit._estimates_dispersion:
            return self.fit.dispersion
        rank, top = self._restricted(columns)
        likelihood = self.fit._estimate.likelihood
        pearson = likelihood.pearson(likelihood.eta(top.coefficients))
        return float(pearson @ pearson) / (self.fit.nobs - rank) if rank < self.fit.nobs else np.nan

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        fit = self.fit
        if fit.family == "gaussian":
            change = fit.nobs * np.log(deviance / fit.deviance)
        else:
            change = (deviance - fit.deviance) / fit.dispersion
        return np.asarray(fit.aic - 2 * fit.rank + change + penalty * rank)


def require_terms(fit: object, caller: str) -> LinearPredictorFit:
    if not isinstance(fit, LinearPredictorFit):
        raise BetahatError(f"{caller} needs a fit from lm or glm; got {type(fit).__name__}.")
    return fit


def submodels(fit: LinearPredictorFit) -> Submodels:
    return GeneralizedSubmodels(fit) if isinstance(fit, GeneralizedLinearFit) else LinearSubmodels(fit)


def warn_if_robust(fit: LinearPredictorFit, caller: str) -> None:
    if not fit._is_classical:
        warn(
            f"{caller} uses the classical variance, not this fit's robust one. "
            "wald(fit, 'term') uses the robust one."
        )
