"""What a fit has learned: a rule that gives each row its linear predictor, and that rule's derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from betahat.data.table import Table
from betahat.design.expressions.plan import Plan
from betahat.design.model import Model
from betahat.design.new_data import on_table
from betahat.families.family import Family
from betahat.linalg.low_rank import LowRank
from betahat.support.arrays import Floats, Ints, Mask


def group_totals(values: Floats, groups: Ints, count: int) -> Floats:
    return np.asarray(np.bincount(groups, values, count), np.float64)


class Predictor(ABC):
    """Its arrays have the rows on their last axis. Several linear predictors make a first axis."""

    # Whether the link is a sum over the model's terms.
    is_additive: ClassVar[bool] = False

    @property
    def has_limits(self) -> bool:
        """Whether some rows' links may be infinite."""
        return False

    def plans(self, model: Model) -> Iterable[Plan]:
        """How the right side's variables are computed."""
        return model.plans

    def on(self, model: Model, table: Table) -> Model:
        """The model in those rows of new data for which it can be computed."""
        return on_table(model, table)

    @abstractmethod
    def link(self, model: Model) -> Floats:
        """The prediction for any rows, on the link scale. It is NaN where the data does not determine it."""

    def fitted_link(self, model: Model) -> Floats:
        """The same for rows that were used in the fit, which need no such check."""
        return self.link(model)

    def leverage(self, model: Model, weights: Floats | None) -> Floats | None:
        """The diagonal of the hat matrix, in rows that were used with these working weights."""
        return None

    def totals(
        self, model: Model, family: Family | None, groups: Ints, count: int, cases: Floats | float = 1.0
    ) -> tuple[Floats, Floats | None]:
        """For each group of rows, the sum of the predictions, and any gradient of it.

        The predictions are on the response scale of `family` or, without one, on the link scale.
        A row counts as often as `cases` says.
        """
        link = self.link(model)
        means = link if family is None else family.checked_means(link)
        return group_totals(means * cases, groups, count), None

    def linearised(
        self, model: Model, family: Family | None, groups: Ints, count: int, cases: Floats | float = 1.0
    ) -> Floats:
        """`totals` as a row for each group: the sum, then any gradient. Such rows combine as their sums do.

        Further columns may follow. The data determines a sum only if all of those are within ±1.
        """
        total, gradient = self.totals(model, family, groups, count, cases)
        return total[..., None] if gradient is None else np.concatenate([total[..., None], gradient], axis=-1)

    def column_slopes(self, model: Model, family: Family, columns: Ints, cases: Floats) -> Floats | None:
        """The derivatives of one group's `linearised` by each of some columns, if there is a quick way."""
        return None


class ParametricPredictor(Predictor):
    """One with coefficients. It works in *working* coordinates, in which nothing cancels badly."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """The model's own: NaN where one is aliased, and infinite under separation."""

    @property
    @abstractmethod
    def unscaled_covariance(self) -> Floats:
        """The inverse information of the working coefficients: their covariance at dispersion one."""

    @abstractmethod
    def to_model(self, working: Floats) -> Floats:
        """The model's coefficients from the working ones, for a vector or for each column of a matrix."""

    @abstractmethod
    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        """For each group of rows, the sum of amount × the link's derivatives by the working coefficients."""

    @abstractmethod
    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        """The variance of each row's link, if the working coefficients have this covariance."""

    @property
    def low_rank(self) -> LowRank | None:
        """`unscaled_covariance` in a form that is linear in a large factor's levels, if there is one."""
        return None

    @property
    def unscaled_std_errors(self) -> Floats:
        """Those of the model's coefficients."""
        return np.sqrt(self.to_model(self.to_model(self.unscaled_covariance).T).diagonal())

    @property
    def has_limits(self) -> bool:
        return bool(np.isinf(self.coefficients).any())

    @property
    def has_variance(self) -> Mask:
        return np.isfinite(self.coefficients)

    def outer_products(self, model: Model, amounts: Floats) -> Floats:
        """The sum over the rows of each one's `gradient` times its own transpose."""

        def work(run: slice) -> Floats:
            rows = np.arange(run.start, run.stop)
            each = self.gradient(model.subset(rows), amounts[..., run], rows - run.start, len(rows))
            return each.T @ each

        return model.total(work)

    def leverage(self, model: Model, weights: Floats | None) -> Floats | None:
        leverage = self.variance(model, self.low_rank or self.unscaled_covariance)
        leverage = leverage * (1.0 if weights is None else weights)
        # A leverage this close to 1 is 1, given the ten digits that a solution is sure to have.
        return np.where(leverage > 1 - 1e-9, 1.0, np.maximum(leverage, 0.0))

    def totals(
        self, model: Model, family: Family | None, groups: Ints, count: int, cases: Floats | float = 1.0
    ) -> tuple[Floats, Floats | None]:
        link = self.link(model)
        means, slope = link, np.ones_like(link)
        if family is not None:
            with np.errstate(all="ignore"):
                means, slope = family.checked_means(link), family.link.mean(link).slope
        # A row that has no prediction, or only a limit, leaves its group without a gradient.
        slope = np.where(np.isfinite(link), slope, np.nan)
        return group_totals(means * cases, groups, count), self.gradient(model, slope * cases, groups, count)
