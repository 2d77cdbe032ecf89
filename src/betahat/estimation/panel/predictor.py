"""The predictor X b plus absorbed effects. It works on the columns less their projections on the groups."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.table import Table
from betahat.design.expressions.plan import Plan
from betahat.design.grouping import on_grouped
from betahat.design.model import Model
from betahat.errors import row_name, warn
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.panel.groups import Groups, summed
from betahat.estimation.panel.within import WithinEncoder
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.kernels import add_to_cells
from betahat.linalg.low_rank import LowRank
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.text import count


@dataclass(frozen=True, eq=False)
class PanelPredictor(ParametricPredictor):
    """With absorbed effects, the intercept is a working coefficient but not one of the model's."""

    is_additive = True

    inner: LinearPredictor
    encoder: WithinEncoder
    # What each level adds to the inner predictor.
    levels: Floats
    # For each later grouping, the connected set of each of the first one's levels and then of its own.
    components: tuple[Ints, ...]

    @property
    def groups(self) -> Groups:
        return self.encoder.groups

    @property
    def shown(self) -> slice:
        return slice(bool(self.groups.sizes), None)

    def _within(self, model: Model) -> Model:
        return replace(model, encoder=self.encoder)

    def plans(self, model: Model) -> Iterable[Plan]:
        terms = model.design.terms
        labels = (*terms.variables, *terms.offsets, *(terms.groupings if self.groups.sizes else ()))
        return [model.design.variables[label].plan for label in labels]

    def on(self, model: Model, table: Table) -> Model:
        terms = model.design.terms
        return on_grouped(model, table, (*terms.variables, *terms.offsets), self.groups.groupings, "missing")

    @property
    def coefficients(self) -> Floats:
        return self.inner.coefficients[self.shown]

    @property
    def has_variance(self) -> Mask:
        return self.inner.has_variance[self.shown]

    @property
    def unscaled_covariance(self) -> Floats:
        return self.inner.unscaled_covariance

    def to_model(self, working: Floats) -> Floats:
        return self.inner.to_model(working)[self.shown]

    def _plus_effects(self, model: Model, link: Floats, effects: Floats) -> Floats:
        negated, frame = -effects, model.frame
        model.fold(
            lambda run: self.groups.less(link[run], self.groups.codes(frame, run), negated), lambda a, _: a
        )
        return link

    def _net_effects(self, coefficients: Floats) -> Floats:
        """What each level adds to the plain columns times these coefficients."""
        return self.levels - self.encoder.projections @ coefficients[1:-1]

    def fitted_link(self, model: Model) -> Floats:
        link = self.inner.fitted_link(replace(model, encoder=WithinEncoder.plain(model.design)))
        if not self.groups.sizes:
            return link
        solution = self.inner.solution
        return self._plus_effects(model, link, self._net_effects(solution.basis.to_model(solution.working)))

    def link(self, model: Model) -> Floats:
        if not (codes := self.groups.codes(model.frame)):
            return self.inner.link(self._within(model))
        if not (is_known := np.min(codes, axis=0) >= 0).all():
            link = np.full(len(is_known), np.nan)
            link[is_known] = self.link(model.subset(np.flatnonzero(is_known)))
            return link
        link = self._plus_effects(model, self.inner.link(self._within(model)), self.levels)
        for grouping, its, sets in zip(self.groups.groupings[1:], codes[1:], self.components, strict=True):
            if (
                sets.any()
                and (apart := (sets[codes[0]] != sets[self.groups.sizes[0] + its]) & ~np.isnan(link)).any()
            ):
                warn(
                    f"Nothing connects the levels of {self.groups.groupings[0].name} and {grouping.name} "
                    f"in {count(int(apart.sum()), 'new row')}, first "
                    f"{row_name(model.frame.position(int(apart.argmax())))}. "
                    "The result there is NaN."
                )
                link[apart] = np.nan
        return link

    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        within, basis = self._within(model), self.inner.solution.basis

        def add(run: slice, sums: Floats) -> None:
            columns = basis.convert(within.block(run)).dense
            add_to_cells(sums.reshape(-1), groups[run].astype(np.intp, copy=False), amounts[run], columns)

        return summed(add, len(groups), (count, basis.layout.width))[0]

    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        """It leaves out the noise in the effects of the row's own groups."""
        return self.inner.variance(self._within(model), covariance)

    def outer_products(self, model: Model, amounts: Floats) -> Floats:
        return self.inner.outer_products(self._within(model), amounts)

    def leverage(self, model: Model, weights: Floats | None) -> Floats | None:
        return None

    def effects(self) -> list[Floats]:
        """Each grouping's. In each connected set, a later grouping's first level is zero."""
        coefficients = self.inner.solution.coefficients
        first, *others = self.groups.split(self._net_effects(coefficients))
        first += coefficients[0]
        for its, sets in zip(others, self.components, strict=True):
            bases = its[np.unique(sets[len(first) :], return_index=True)[1]]
            its -= bases[sets[len(first) :]]
            first += bases[sets[: len(first)]]
        return [first, *others]

    def averaged(self, model: Model) -> "PanelPredictor":
        return _AveragedPredictor(self.inner, WithinEncoder.plain(model.design), np.empty(0), ())


class _AveragedPredictor(PanelPredictor):
    """The effects are at their weighted mean. That is the working intercept, so variances are complete."""

    @property
    def shown(self) -> slice:
        return slice(1, None)
