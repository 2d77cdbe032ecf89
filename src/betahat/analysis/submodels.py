"""The deviance of a fit's model with fewer columns, which is all that the tests of terms need."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import BetahatError
from betahat.linalg.triangle import Triangle
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.glm.response import read_response
from betahat.models.glm.restricted import Restriction, Restrictions
from betahat.models.glm.starts import set_up
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.lm import LinearFit
from betahat.models.model import Model


class Drop(NamedTuple):
    """What some columns add to a model: degrees of freedom, and a fall in deviance."""

    df: int
    deviance: float
    # The rank and the deviance of the model with them.
    rank: int
    remaining: float


class Submodels(ABC):
    """Fits, of the same kind as `fit`, to some of `model`'s columns."""

    def __init__(self, fit: LinearPredictorFit, model: Model) -> None:
        self.fit = fit
        self.design = model.design
        self.rows = len(model.data)
        # A deviance below this is rounding, in which no model is better than another.
        self.rounding = 0.0

    @abstractmethod
    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        """The rank and deviance with only `columns`. `near` are those of a similar model already fitted."""

    @abstractmethod
    def outlook(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        """The rank after each group of columns leaves or joins, and a deviance that it cannot get below."""

    @abstractmethod
    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        """AIC on the scale that R's `step` prints."""

    def dispersion(self, columns: Ints) -> float:
        """The dispersion as the model with only `columns` estimates it."""
        rank, deviance = self.deviance(columns)
        return deviance / (self.rows - rank) if rank < self.rows else np.nan

    def gain(self, columns: Ints, given: Ints) -> Drop:
        """What `columns` add to the model that has the `given` ones."""
        small_rank, small = self.deviance(given)
        rank, large = self.deviance(np.union1d(given, columns), given)
        return Drop(
            rank - small_rank,
            float(np.maximum(small - large, 0.0)) if rank > small_rank else 0.0,
            rank,
            large,
        )

    def last(self, columns: Ints) -> Drop:
        """What `columns` add to all the others."""
        return self.gain(columns, np.setdiff1d(np.arange(self.design.width), columns))

    def in_order(self) -> list[Drop]:
        """What each term adds to those before it."""
        bounds = self.design.bounds
        return [self.gain(np.arange(start, stop), np.arange(start)) for start, stop in pairwise(bounds)]


def _changes(
    whole: Triangle, current: Triangle, columns: Ints, drops: Sequence[range], adds: Sequence[range]
) -> tuple[Floats, Floats]:
    """What each move adds to the rank and to the residual sum of squares."""
    ranks, changes = np.empty((2, len(drops) + len(adds)))
    if drops:
        starts = np.searchsorted(columns, [group.start for group in drops]).tolist()
        lost, changes[: len(drops)] = current.dropping(
            [range(s, s + len(g)) for s, g in zip(starts, drops, strict=True)]
        )
        ranks[: len(drops)] = -lost
    if adds:
        ranks[len(drops) :], gains = whole.adding(adds, columns)
        changes[len(drops) :] = -gains
    return ranks, changes


class LinearSubmodels(Submodels):
    """Every answer comes from one triangle, without another look at the rows."""

    def __init__(self, fit: LinearFit, model: Model) -> None:
        super().__init__(fit, model)
        self._whole = (fit if model is fit._model else fit._fit(model))._triangle
        self.rounding = self._whole.rounding
        self._latest = np.arange(model.design.width).tobytes(), self._whole

    def _select(self, columns: Ints) -> Triangle:
        if columns.tobytes() != self._latest[0]:
            self._latest = columns.tobytes(), self._whole.select(columns)
        return self._latest[1]

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        triangle = self._select(columns)
        return triangle.rank, triangle.rss if triangle.rank < self.rows else 0.0

    def outlook(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        current = self._select(columns)
        ranks, changes = _changes(self._whole, current, columns, drops, adds)
        return current.rank + ranks, np.maximum(current.rss * (1 - 1e-14) + changes, 0.0)

    def last(self, columns: Ints) -> Drop:
        df, rise = self._whole.dropping([columns])
        return Drop(int(df[0]), float(rise[0]), self._whole.rank, self._whole.rss)

    def in_order(self) -> list[Drop]:
        kept, gains = self._whole.kept, self._whole.effects**2
        return [
            Drop(
                int(kept[start:stop].sum()),
                gains[start:stop].sum(),
                int(kept[:stop].sum()),
                self._whole.rss + gains[stop:].sum(),
            )
            for start, stop in pairwise(self.design.bounds)
        ]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        return np.asarray(
            self.rows * np.log(np.maximum(deviance, self.rounding) / self.rows) + penalty * rank
        )


class GeneralizedSubmodels(Submodels):
    """Each answer is a fit on rows that are encoded once, started from a similar fit."""

    def __init__(self, fit: GeneralizedLinearFit, model: Model) -> None:
        self._known: dict[bytes, Restriction] = {}
        if model is fit._model:
            self._restrictions = fit._restrictions
            self._known[np.arange(model.design.width).tobytes()] = Restriction(
                fit.rank, fit.deviance, self._restrictions.whole, fit._estimate
            )
        else:
            response = read_response(model, fit._family)
            model, self._restrictions = response.model, Restrictions(*set_up(response))
        super().__init__(fit, model)
        self.rounding = 1e-28 * self._restrictions.likelihood.signal

    def _restricted(self, columns: Ints, near: Ints | None = None) -> Restriction:
        key = np.sort(columns).tobytes()
        if key not in self._known:
            self._known[key] = self._restrictions.fit(
                np.sort(columns), None if near is None else self._restricted(near).top
            )
        return self._known[key]

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        return self._restricted(columns, near)[:2]

    def outlook(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        """Wald's and Rao's statistics bound the change in deviance (Bach, 2010), so few moves need a fit."""
        rank, deviance, top, _ = self._restricted(columns)
        # Each holds a square matrix, and a search has no more use for the others.
        self._known = {columns.tobytes(): self._known[columns.tobytes()]}
        whole, reach = (top and self._restrictions.quadratic(top)) or (
            self._restrictions.structure.decomposition.triangle,
            np.inf,
        )
        ranks, changes = _changes(whole, whole.select(columns), columns, drops, adds)
        distance = np.maximum(reach * np.sqrt(np.abs(changes)), 1e-3)
        rise = 2 * (np.expm1(-distance) + distance) / distance**2
        fall = 2 * (distance + (1 - distance) * np.log1p(-distance)) / distance**2
        least = np.where(
            ranks < 0,
            np.nan_to_num(0.999 * rise) * changes,
            np.where(distance < 1, 1.001 * fall * changes, -np.inf),
        )
        return rank + ranks, np.maximum(deviance * (1 - 1e-9) + least, 0.0)

    def dispersion(self, columns: Ints) -> float:
        likelihood = self._restrictions.likelihood
        if not likelihood.family.estimates_dispersion:
            return 1.0
        rank, _, top, afresh = self._restricted(columns)
        if afresh:
            likelihood, top = afresh.finite.likelihood, afresh.finite.top
        if top is None:
            return np.nan
        at = top.coefficients
        squares = likelihood.over(lambda own: float(np.sum(own.pearson(own.eta(at)) ** 2)), operator.add)
        return squares / (self.rows - rank) if rank < self.rows else np.nan

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        likelihood = self._restrictions.likelihood
        misfit = -2 * likelihood.loglik(np.maximum(deviance, self.rounding))
        return np.asarray(misfit + 2 * likelihood.family.estimates_dispersion + penalty * rank)


def require_terms(fit: object, caller: str) -> LinearPredictorFit:
    if not isinstance(fit, LinearFit | GeneralizedLinearFit):
        raise BetahatError(f"{caller} needs a fit from lm or glm; got {type(fit).__name__}.")
    return fit


def submodels(fit: LinearPredictorFit, model: Model | None = None) -> Submodels:
    """The models within `model`, which by default is the fit's own."""
    if isinstance(fit, GeneralizedLinearFit):
        return GeneralizedSubmodels(fit, model or fit._model)
    assert isinstance(fit, LinearFit)
    return LinearSubmodels(fit, model or fit._model)
