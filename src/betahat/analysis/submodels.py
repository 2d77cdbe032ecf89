"""The deviance of a fit's model with fewer columns, which is all that the tests of terms need."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import BetahatError, warn
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.lm import LinearFit


class Drop(NamedTuple):
    """What some columns add to a model: degrees of freedom, and a fall in deviance."""

    df: int
    deviance: float


class Submodels(ABC):
    def __init__(self, fit: LinearPredictorFit) -> None:
        self.fit = fit
        self.design = fit._model.design

    @abstractmethod
    def deviance(self, columns: Ints) -> tuple[int, float]:
        """The rank and deviance of the model that has only `columns`."""

    def gain(self, columns: Ints, given: Ints) -> Drop:
        """What `columns` add to the model that has the `given` ones."""
        (small_rank, small), (large_rank, large) = (
            self.deviance(given),
            self.deviance(np.union1d(given, columns)),
        )
        return Drop(large_rank - small_rank, max(small - large, 0.0) if large_rank > small_rank else 0.0)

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
        return Drop(*self.fit._triangle.cost_of_dropping(columns))

    def in_order(self) -> list[Drop]:
        triangle = self.fit._triangle
        spans = (slice(start, stop) for start, stop in pairwise(self.design.bounds))
        return [
            Drop(int(triangle.kept[span].sum()), float(np.sum(triangle.effects[span] ** 2))) for span in spans
        ]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(self.fit.nobs * np.log(deviance / self.fit.nobs) + penalty * rank)


def require_terms(fit: object, caller: str) -> LinearPredictorFit:
    if not isinstance(fit, LinearPredictorFit):
        raise BetahatError(f"{caller} needs a fit from lm or glm; got a {type(fit).__name__}.")
    return fit


def submodels(fit: LinearPredictorFit) -> Submodels:
    return LinearSubmodels(fit)


def warn_if_robust(fit: LinearPredictorFit, caller: str) -> None:
    if not fit._is_classical:
        warn(
            f"{caller} uses the classical variance, not this fit's robust one. "
            "wald(fit, 'term') uses the robust one."
        )
