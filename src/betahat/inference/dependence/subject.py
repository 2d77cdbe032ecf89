"""What is asked about: the interface that fits and scikit-learn estimators share, and a fit's side of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.columns import Column
from betahat.design.expressions.plan import columns_read
from betahat.design.expressions.values import column
from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.design.variables import Variable
from betahat.errors import BetahatError, ConvergenceError, already_warned, listing
from betahat.families.links import Mean
from betahat.formula.terms import Terms
from betahat.inference.held_out import cross_validated_link
from betahat.inference.predictors import factor_columns, in_rows, plausible_grid
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit
from betahat.models.lm import LinearSettings
from betahat.support.arrays import Floats, Ints


class Reduced(NamedTuple):
    """The model without some predictors: its means, and the terms on which they may be regressed."""

    means: Floats
    df: float
    rest: Model
    # Those of IRLS, if it is a GLM.
    working_weights: Floats | None = None


class Subject(ABC):
    frame: Frame
    y: Floats
    weights: Floats | None
    factor_columns: Container[str] = ()

    @property
    @abstractmethod
    def predictors(self) -> list[str]: ...

    @property
    @abstractmethod
    def fitted(self) -> Floats: ...

    @property
    @abstractmethod
    def df(self) -> float:
        """The number of coefficients, or what stands for it; NaN if nothing does."""

    @property
    @abstractmethod
    def is_flexible(self) -> bool:
        """Whether it can follow curves and interactions that its terms do not spell out."""

    @property
    def is_binary(self) -> bool:
        """Whether it models each row as one event that happens or not."""
        return False

    @abstractmethod
    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        """The prediction for each row, had it these single values."""

    @abstractmethod
    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        """Fit again without the predictors. With folds, each row's mean comes from the other folds."""

    def variance(self, means: Floats) -> Floats | float:
        return 1.0

    def default_folds(self) -> Ints | None:
        return None

    @abstractmethod
    def plausible(self, name: str, grid: Floats, values: Floats) -> Floats:
        """The nearest thing to an even grid over a predictor's values that the model can make sense of."""

    def values(self, name: str) -> Column:
        return in_rows(self.frame.table.column(name)[self.frame.in_table(slice(None))])


def cross_fitted(predict: Callable[[Ints, Ints], Any], fold: Ints, leading: tuple[int, ...] = ()) -> Floats:
    """Each row's value from `predict(training, test)`, with the row's own fold as the test."""
    out = np.empty((*leading, len(fold)))
    for k in range(fold.max() + 1):
        out[..., fold == k] = predict(np.flatnonzero(fold != k), np.flatnonzero(fold == k))
    return _complete(out)


def _complete(held_out: Floats) -> Floats:
    if np.isnan(held_out).any():
        raise BetahatError(
            "Some rows have a level that the other folds lack. Use fewer folds, or merge levels."
        )
    return held_out


def _spans_constant(terms: Terms, variables: Mapping[str, Variable]) -> bool:
    return terms.intercept or any(all(variables[label].levels for label in term) for term in terms.terms)


class FitSubject(Subject):
    def __init__(self, fit: Fit) -> None:
        self.fit, self.frame, self.y, self.weights = fit, fit.rows.frame, fit.rows.y, fit.rows.weights
        self.factor_columns = factor_columns(fit)

    @property
    def predictors(self) -> list[str]:
        return list(self.fit.predictors)

    @property
    def fitted(self) -> Floats:
        return self.fit.fitted

    @property
    def df(self) -> float:
        return self.fit.df_model

    @property
    def is_flexible(self) -> bool:
        return not has_coefficients(self.fit)

    @property
    def is_binary(self) -> bool:
        is_single = (self.weights is None or (self.weights == 1).all()) and np.isin(self.y, (0, 1)).all()
        return bool(is_single) and self.fit.family_instance.distribution.name == "binomial"

    def variance(self, means: Floats) -> Floats | float:
        return self.fit.family_instance.distribution.variance(Mean(means, means))

    def plausible(self, name: str, grid: Floats, values: Floats) -> Floats:
        return plausible_grid(self.fit, name, grid, values)

    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        return self.fit.predict(self.frame.table.edited(self.predictors, self.frame.rows, values))

    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        model = self.fit.model
        terms, variables = model.design.terms, model.design.variables
        if not set(names) <= {name for plan in model.plans for name in columns_read(plan)}:
            raise BetahatError(
                f"This model cannot be fitted again without {listing(names)}, because it is not made of "
                "terms that can be dropped. Use lm, glm, penalized, nnet or ksmooth."
            )
        using = {label for label, own in variables.items() if set(columns_read(own.plan)) & set(names)}
        kept = terms.with_terms(term for term in terms.terms if not using & set(term))
        # In `0 + g + x` the levels of g stand for the intercept, which must outlive them.
        if _spans_constant(terms, variables) and not _spans_constant(kept, variables):
            kept = replace(kept, intercept=True)
        offsets = tuple(offset for offset in terms.offsets if offset not in using)
        offset = sum((column(model.frame.sources[own]) for own in offsets), np.zeros(self.frame.table.height))
        frame = replace(model.frame, offset=offset[self.frame.in_table(slice(None))] if offsets else None)
        rest = model.with_frame(frame).recoded(replace(kept, offsets=offsets))
        try:
            with already_warned():
                # With no predictor left, a network or a smoother is the mean.
                has_curve = rest.design.terms.terms or not self.is_flexible
                reduced = (self.fit.settings if has_curve else LinearSettings()).fit(rest)
                link = reduced.rows.link if fold is None else _complete(cross_validated_link(reduced, fold))
        except ConvergenceError as error:
            raise BetahatError(
                f"The model cannot be fitted again without {listing(names)}. {error}"
            ) from None
        family = reduced.family_instance
        weights = None if family.is_linear or self.is_flexible else reduced.rows.working_weights
        return Reduced(family.inverse_link(link), reduced.df_model, rest, weights)
