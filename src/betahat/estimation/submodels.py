"""The deviance of a model with fewer columns, which is all that likelihood-ratio tests and searches need."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.design.variations import only_columns
from betahat.errors import already_warned
from betahat.estimation.least_squares import Solution, least_squares
from betahat.linalg.absorbed import Absorbed
from betahat.linalg.triangle import Triangle
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property


class Gain(NamedTuple):
    """What some columns add to a model: degrees of freedom, and a fall in deviance."""

    df: int
    deviance: float
    # The rank and the deviance of the model with them.
    rank: int
    remaining: float


class Submodels(ABC):
    """Fits of one kind to some of a model's columns."""

    # No deviance is below this.
    least = 0.0

    def __init__(self, model: Model) -> None:
        self.design = model.design
        self.rows = len(model.data)

    @abstractmethod
    def within(self, model: Model) -> "Submodels":
        """The same for another model of the response."""

    @abstractmethod
    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        """The rank and deviance with only `columns`. `near` are those of a similar model already fitted."""

    @abstractmethod
    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        """AIC on the scale that R's `step` prints."""

    def under(self, columns: Ints) -> "Submodels":
        """Those that test terms of the model with these columns. They differ if it has its own penalty."""
        return self

    @property
    def rounding(self) -> float:
        """A deviance below this is rounding, in which no model is better than another."""
        return self.least

    def bounds(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        """The rank after each group of columns leaves or joins, and a deviance that it cannot get below."""
        moves = [np.setdiff1d(columns, group) for group in drops]
        moves += [np.union1d(columns, group) for group in adds]
        ranks, deviances = np.transpose([self.deviance(move, columns) for move in moves])
        return ranks, deviances

    def dispersion(self, columns: Ints) -> float:
        """The dispersion as the model with only `columns` estimates it."""
        return 1.0

    def gain(self, columns: Ints, given: Ints) -> Gain:
        """What `columns` add to the model that has the `given` ones."""
        small_rank, small = self.deviance(given)
        rank, large = self.deviance(np.union1d(given, columns), given)
        fall = float(np.maximum(small - large, 0.0)) if rank > small_rank else 0.0
        return Gain(rank - small_rank, fall, rank, large)

    def last(self, columns: Ints) -> Gain:
        """What `columns` add to all the others."""
        return self.gain(columns, np.setdiff1d(np.arange(self.design.width), columns))

    def in_order(self) -> list[Gain]:
        """What each term adds to those before it."""
        bounds = self.design.bounds
        return [self.gain(np.arange(start, stop), np.arange(start)) for start, stop in pairwise(bounds)]


class RefittedSubmodels(Submodels):
    """Each answer is a fit of its own. `fit` gives a model's number of parameters, and -2 log-likelihood.

    `whole` is that for the model with every column, if it is known. `shared` counts the parameters that
    every fit estimates besides, such as a family's own.
    """

    least = -np.inf

    def __init__(
        self,
        model: Model,
        fit: Callable[[Model], tuple[int, float]],
        whole: tuple[int, float] | None = None,
        shared: float = 0,
    ) -> None:
        super().__init__(model)
        self._model, self._fit, self._shared = model, fit, shared
        self._known = {} if whole is None else {np.arange(self.design.width).tobytes(): whole}

    def within(self, model: Model) -> Submodels:
        return RefittedSubmodels(model, self._fit, shared=self._shared)

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        if (key := (columns := np.sort(columns)).tobytes()) not in self._known:
            with already_warned():
                self._known[key] = self._fit(self._model.with_design(only_columns(self.design, columns)))
        return self._known[key]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        return deviance + 2 * self._shared + penalty * rank


def changes(
    whole: Triangle, current: Triangle, columns: Ints, drops: Sequence[range], adds: Sequence[range]
) -> tuple[Floats, Floats]:
    """What each move adds to the rank and to the residual sum of squares."""
    ranks, rises = np.empty((2, len(drops) + len(adds)))
    if drops:
        starts = np.searchsorted(columns, [group.start for group in drops]).tolist()
        groups = [range(start, start + len(group)) for start, group in zip(starts, drops, strict=True)]
        lost, rises[: len(drops)] = current.dropping(groups)
        ranks[: len(drops)] = -lost
    if adds:
        ranks[len(drops) :], gains = whole.adding(adds, columns)
        rises[len(drops) :] = -gains
    return ranks, rises


class LinearSubmodels(Submodels):
    """Every answer comes from one triangle, without another look at the rows."""

    def __init__(self, model: Model, solution: Solution) -> None:
        super().__init__(model)
        self._solution = solution
        self._latest: tuple[bytes, Triangle] | None = None

    def within(self, model: Model) -> Submodels:
        return linear_submodels(model, least_squares(model, recode=True))

    @cached_property
    def _whole(self) -> Triangle:
        return self._solution.decomposition.triangle

    @cached_property
    def rounding(self) -> float:
        return self._whole.rounding

    def _select(self, columns: Ints) -> Triangle:
        if len(columns) == self.design.width and np.array_equal(columns, np.arange(len(columns))):
            return self._whole
        if self._latest is None or columns.tobytes() != self._latest[0]:
            self._latest = columns.tobytes(), self._whole.select(columns)
        return self._latest[1]

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        triangle = self._select(columns)
        return triangle.rank, triangle.rss if triangle.rank < self.rows else 0.0

    def dispersion(self, columns: Ints) -> float:
        rank, deviance = self.deviance(columns)
        return deviance / (self.rows - rank) if rank < self.rows else np.nan

    def bounds(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        current = self._select(columns)
        ranks, rises = changes(self._whole, current, columns, drops, adds)
        return current.rank + ranks, np.maximum(current.rss * (1 - 1e-14) + rises, 0.0)

    def last(self, columns: Ints) -> Gain:
        df, rise = self._whole.dropping([columns])
        return Gain(int(df[0]), float(rise[0]), self._whole.rank, self._whole.rss)

    def in_order(self) -> list[Gain]:
        kept, gains, rss = self._whole.kept, self._whole.effects**2, self._whole.rss
        ranks = np.append(0, kept.cumsum()).tolist()
        return [
            Gain(ranks[stop] - ranks[start], gains[start:stop].sum(), ranks[stop], rss + gains[stop:].sum())
            for start, stop in pairwise(self.design.bounds)
        ]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        misfit = self.rows * np.log(np.maximum(deviance, self.rounding) / self.rows)
        return np.asarray(misfit + penalty * rank)


class AbsorbedSubmodels(LinearSubmodels):
    """With one large factor, two small triangles of the other columns serve: with the factor, and without."""

    def __init__(self, model: Model, solution: Solution, gram: Absorbed) -> None:
        super().__init__(model, solution)
        self._levels, self._others = gram.levels, gram.others[:-1]
        shift, tolerance = solution.basis.shift[gram.others], solution.decomposition.tolerance[self._others]
        factors = (np.linalg.cholesky(its).T for its in (gram.border[:, gram.others], gram.within_levels))
        self._without, self._with = (Triangle(r + r[:, :1] * shift, tolerance) for r in factors)

    @cached_property
    def rounding(self) -> float:
        return self._without.rounding

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        levels = int(np.isin(columns, self._levels).sum())
        # Codings span the same space only together with the intercept.
        if levels and (levels < len(self._levels) or (self._solution.basis.recoding and 0 not in columns)):
            return super().deviance(columns)
        others = np.flatnonzero(np.isin(self._others, columns))
        triangle = (self._with if levels else self._without).select(others)
        return levels + triangle.rank, triangle.rss

    def bounds(self, columns: Ints, drops: Sequence[range], adds: Sequence[range]) -> tuple[Floats, Floats]:
        return Submodels.bounds(self, columns, drops, adds)

    def last(self, columns: Ints) -> Gain:
        solution = self._solution
        if solution.basis.recoding and np.array_equal(columns, [0]):
            fall = solution.coefficients[0] ** 2 / solution.unscaled_variances[0]
            return Gain(1, float(fall), self.design.width, self._with.rss)
        if np.isin(columns, self._levels).any() or (solution.basis.recoding and 0 in columns):
            return Submodels.last(self, columns)
        df, rise = self._with.dropping([np.searchsorted(self._others, columns)])
        return Gain(int(df[0]), float(rise[0]), self.design.width, self._with.rss)

    def in_order(self) -> list[Gain]:
        gains, first = [], self._levels.min()
        for start, stop in pairwise(self.design.bounds):
            if np.isin(columns := np.arange(start, stop), self._levels).any():
                gains.append(self.gain(columns, np.arange(start)))
                continue
            triangle = self._without if start < first else self._with
            squares, (low, high) = triangle.effects**2, np.searchsorted(self._others, [start, stop])
            remaining = triangle.rss + squares[high:].sum()
            gains.append(Gain(stop - start, squares[low:high].sum(), stop, remaining))
        return gains


def linear_submodels(model: Model, solution: Solution) -> LinearSubmodels:
    gram = solution.decomposition.absorbed
    if gram is None or len(gram.aliased) or not gram.is_run:
        return LinearSubmodels(model, solution)
    return AbsorbedSubmodels(model, solution, gram)
