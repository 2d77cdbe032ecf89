"""The subject of a question about dependence: a fit, or a scikit-learn estimator, with its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.data.columns import Column
from betahat.design.expressions.plan import columns_read
from betahat.design.expressions.values import column
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.variables import Variable
from betahat.errors import BetahatError, ConvergenceError, already_warned, listing
from betahat.families.family import Family
from betahat.families.links import Mean
from betahat.formula.terms import Terms
from betahat.inference.held_out import held_out_link
from betahat.inference.predictors import factor_columns, in_rows, plausible_grid
from betahat.inference.requirements import has_coefficients, has_random_effects, require_no_bars
from betahat.models.fit import Fit
from betahat.models.lm import LinearSettings
from betahat.support.arrays import Floats, Ints


class Reduced(NamedTuple):
    """The model fitted again without some predictors."""

    means: Floats
    df: float
    # The terms that are left, on which the dropped predictors are then regressed.
    rest: Model
    # Those of IRLS, if it is a GLM.
    working_weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    frame: Frame
    y: Floats
    weights: Floats | None
    family: Family
    predictors: Sequence[str]
    # The predictors that the formula turns into factors, even if they hold numbers.
    factor_columns: Container[str]
    # Whether it can follow curves and interactions that no term spells out, as a network or a forest can.
    is_flexible: bool

    @property
    @abstractmethod
    def df(self) -> float:
        """The number of coefficients, or the effective number; NaN if there are none to count."""

    @abstractmethod
    def fitted(self) -> Floats:
        """The mean in each row."""

    @abstractmethod
    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        """Fit again without the predictors. With folds, each row's mean comes from the other folds."""

    @abstractmethod
    def plausible(self, name: str, grid: Floats, values: Floats) -> Floats:
        """The grid, with its points moved to values that occur if the model needs that."""

    def default_folds(self) -> Ints | None:
        return None

    def variance(self, means: Floats) -> Floats | float:
        return self.family.distribution.variance(Mean(means, means))

    def values(self, name: str) -> Column:
        return in_rows(self.frame.table.column(name)[self.frame.in_table(slice(None))])


def cross_fitted(predict: Callable[[Ints, Ints], Any], fold: Ints, leading: tuple[int, ...] = ()) -> Floats:
    """Each row's value from `predict(training, test)`, with the row's own fold as the test."""
    held_out = np.empty((*leading, len(fold)))
    for k in range(fold.max() + 1):
        held_out[..., fold == k] = predict(np.flatnonzero(fold != k), np.flatnonzero(fold == k))
    if np.isnan(held_out).any():
        raise BetahatError(
            "Some rows have a level that the other folds lack. Use fewer folds, or merge levels."
        )
    return held_out


def _spans_constant(terms: Terms, variables: Mapping[str, Variable]) -> bool:
    return terms.intercept or any(all(variables[label].levels for label in term) for term in terms.terms)


def _model_without(model: Model, names: Sequence[str]) -> Model:
    """Drop every term and offset that reads one of these columns."""
    terms, variables, frame = model.design.terms, model.design.variables, model.frame
    reads = {label: set(columns_read(variable.plan)) for label, variable in variables.items()}
    if not set(names) <= set().union(*reads.values()):
        raise BetahatError(
            f"This model cannot be fitted again without {listing(names)}, because it is not made of "
            "terms that can be dropped. Use lm, glm, gam, penalized, nnet or ksmooth."
        )
    dropped = {label for label in reads if reads[label] & set(names)}
    kept = terms.with_terms(term for term in terms.terms if not dropped & set(term))
    # In `0 + g + x` the levels of g act as the intercept, so dropping g must leave one.
    if _spans_constant(terms, variables) and not _spans_constant(kept, variables):
        kept = replace(kept, intercept=True)
    offsets = tuple(label for label in terms.offsets if label not in dropped)
    offset = sum((column(frame.sources[label]) for label in offsets), np.zeros(frame.table.height))
    frame = replace(frame, offset=offset[frame.in_table(slice(None))] if offsets else None)
    return model.with_frame(frame).recoded(replace(kept, offsets=offsets))


@dataclass(frozen=True, eq=False)
class FitSubject(Subject):
    fit: Fit

    @staticmethod
    def of(fit: Fit) -> "FitSubject":
        rows, family, is_flexible = fit.rows, fit.family_instance, not has_coefficients(fit)
        return FitSubject(
            rows.frame, rows.y, rows.weights, family, fit.predictors, factor_columns(fit), is_flexible, fit
        )

    @property
    def df(self) -> float:
        return self.fit.df_model

    def fitted(self) -> Floats:
        return self.fit.fitted

    def plausible(self, name: str, grid: Floats, values: Floats) -> Floats:
        return plausible_grid(self.fit, name, grid, values)

    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        require_no_bars(self.fit, "A comparison with the fit that lacks a predictor")
        if has_random_effects(self.fit):
            raise BetahatError(
                "In a mixed model, the groups' effects would take up part of a predictor that is left out, "
                "so the residuals would understate it. Use drop1, or plot.residuals against it."
            )
        rest = _model_without(self.fit.model, names)
        # With no predictor left, a network or a smoother is just the mean.
        is_mean = self.is_flexible and not rest.design.terms.terms
        try:
            with already_warned():
                reduced = (LinearSettings() if is_mean else self.fit.settings).fit(rest)
                link = (
                    reduced.rows.link if fold is None else cross_fitted(partial(held_out_link, reduced), fold)
                )
        except ConvergenceError as error:
            raise BetahatError(
                f"The model cannot be fitted again without {listing(names)}. {error}"
            ) from None
        family = reduced.family_instance
        weights = reduced.rows.working_weights if reduced.has_submodels and not family.is_linear else None
        return Reduced(family.inverse_link(link), reduced.df_model, rest, weights)
