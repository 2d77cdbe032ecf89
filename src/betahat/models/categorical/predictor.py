"""The fitted linear predictors of a model of categories."""

import operator
from dataclasses import dataclass

import numpy as np

from betahat.design.model import Model
from betahat.estimation.least_squares import part
from betahat.estimation.linear_predictor import inestimable_rows
from betahat.estimation.predictor import ParametricPredictor, group_totals
from betahat.families.family import Family
from betahat.linalg.block import Block
from betahat.linalg.low_rank import LowRank
from betahat.models.categorical.maximum import Maximum
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# How many derivatives of single rows are held at once.
_NUMBERS_AT_ONCE = 500_000
# For a central difference on the link scale, which is then right to about ten digits.
_STEP = 2.0**-17


@dataclass(frozen=True, eq=False)
class CategoricalPredictor(ParametricPredictor):
    maximum: Maximum

    @cached_property
    def coefficients(self) -> Floats:
        layout, working, _, infinite, *_ = self.maximum
        values = np.where(infinite == 0, layout.to_model(working), np.copysign(np.inf, infinite))
        return np.where(layout.kept[layout.owners] & ~np.isnan(infinite), values, np.nan)

    @property
    def unscaled_covariance(self) -> Floats:
        return self.maximum.covariance

    def to_model(self, working: Floats) -> Floats:
        return self.maximum.layout.to_model(working)

    def _block(self, model: Model, run: slice) -> Block:
        return self.maximum.layout.structure.basis.convert(model.block(run))

    def fitted_link(self, model: Model) -> Floats:
        layout, working, offset = self.maximum.layout, self.maximum.working, model.frame.offset
        with np.errstate(over="ignore", invalid="ignore"):
            return model.by_row(
                lambda run: layout.eta(self._block(model, run), working, part(offset, run)), (layout.links,)
            )

    def link(self, model: Model) -> Floats:
        return np.where(
            inestimable_rows(self.maximum.layout.structure, model), np.nan, self.fitted_link(model)
        )

    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        return parallel.fold(
            lambda run: self.maximum.layout.gradient(
                self._block(model, run), amounts[:, run], groups[run], count
            ),
            model.encoder.chunks(len(groups), 2 * count),
            operator.iadd,
        )

    def variance_of(self, model: Model, amounts: Floats, covariance: Floats) -> Floats:
        """Of each row's sum of its linear predictors times `amounts`."""

        def work(run: slice) -> Floats:
            count = run.stop - run.start
            each = self.maximum.layout.gradient(
                self._block(model, run), amounts[:, run], np.arange(count), count
            )
            return np.asarray(np.vecdot(each @ covariance, each))

        runs = parallel.runs(len(model.frame), max(_NUMBERS_AT_ONCE // len(covariance), 1))
        return np.concatenate(parallel.each(work, runs))

    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        units = np.eye(self.maximum.layout.links)[:, :, None].repeat(len(model.frame), axis=2)
        return np.array([self.variance_of(model, unit, np.asarray(covariance)) for unit in units])

    def totals(
        self, model: Model, family: Family | None, groups: Ints, count: int, cases: Floats | float = 1.0
    ) -> tuple[Floats, Floats]:
        """With a first axis for the levels or, on the link scale, for the linear predictors."""
        link, categories = self.link(model), self.maximum.layout.family
        values = link if family is None else categories.inverse_link(link)
        gradients = []
        for unit in np.eye(len(values))[:, :, None]:
            amounts = unit + 0 * link if family is None else categories.pull_back(link, unit)
            gradients.append(self.gradient(model, amounts * cases, groups, count))
        return np.array([group_totals(row * cases, groups, count) for row in values]), np.array(gradients)

    def column_slopes(self, model: Model, family: Family, columns: Ints, cases: Floats) -> Floats | None:
        """A column moves every row's link alike, so all columns share the derivatives by the link."""
        layout, categories = self.maximum.layout, self.maximum.layout.family
        if not self.has_variance.all() or len(layout.loadings) > 2 * len(columns):
            return None
        link, groups = self.fitted_link(model), np.zeros(len(cases), np.intp)
        places = np.array([np.flatnonzero(layout.owners == column) for column in columns])
        slopes, gradients = (
            self.coefficients[places],
            self.to_model(np.eye(len(self.maximum.working)))[places],
        )
        found = []
        for unit in np.eye(layout.links + 1)[:, :, None]:
            rates, bends = layout.loadings @ (categories.pull_back(link, unit) @ cases), []
            for step in _STEP * layout.loadings[:, :, None]:
                change = categories.pull_back(link + step, unit) - categories.pull_back(link - step, unit)
                bends.append(self.gradient(model, change * (cases / (2 * _STEP)), groups, 1)[0])
            found.append(np.column_stack([slopes @ rates, slopes @ np.array(bends) + rates @ gradients]))
        return np.stack(found, axis=1)
