"""What is asked about: one of our fits or a scikit-learn estimator, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from betahat.analysis.predictors import in_rows
from betahat.arrays import Floats, Ints
from betahat.data.columns import Column
from betahat.data.factor import level_name
from betahat.data.table import Table, as_table
from betahat.design.expressions.plan import columns_read, unknown_column
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import as_factor, column, is_na, numeric
from betahat.design.frame import Frame, Inputs
from betahat.errors import BetahatError, ConvergenceError, already_warned, blaming, listing
from betahat.formula.syntax import Name, deparse
from betahat.formula.terms import Terms
from betahat.lazy import cached_property
from betahat.models.curve_fit import CurveFit
from betahat.models.lm import fit_linear
from betahat.models.model import Model, build
from betahat.models.model_fit import ModelFit
from betahat.models.nls.fit import NonlinearFit


class Reduced(NamedTuple):
    """The model without some predictors: its means, and the terms on which they may be regressed."""

    means: Floats
    df: float
    rest: Model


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

    @abstractmethod
    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        """The prediction for each row, had it these single values."""

    @abstractmethod
    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        """Fit again without the predictors. With folds, each row's mean comes from the other folds."""

    def variance(self, means: Floats) -> Floats | float:
        return 1.0

    def values(self, name: str) -> Column:
        return in_rows(self.frame.table.column(name)[self.frame.in_table(slice(None))])


def cross_fitted(predict: Any, fold: Ints) -> Floats:
    out = np.empty(len(fold))
    for k in range(fold.max() + 1):
        out[fold == k] = predict(np.flatnonzero(fold != k), np.flatnonzero(fold == k))
    if np.isnan(out).any():
        raise BetahatError(
            "Some rows have a level that the other folds lack. Use fewer folds, or merge levels."
        )
    return out


class FitSubject(Subject):
    def __init__(self, fit: ModelFit) -> None:
        self.fit, self.frame, self.y, self.weights = fit, fit._frame, fit._y, fit._prior_weights
        self.factor_columns = fit._factor_columns

    @property
    def predictors(self) -> list[str]:
        return self.fit._predictors

    @property
    def fitted(self) -> Floats:
        return self.fit.fitted

    @property
    def df(self) -> float:
        return self.fit._dimension

    def variance(self, means: Floats) -> Floats | float:
        return self.fit._variance_function(means)

    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        return self.fit.predict(self.frame.table.edited(self.predictors, self.frame.rows, values))

    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        model = self.fit._model
        terms, variables = model.design.terms, model.design.variables
        if isinstance(self.fit, NonlinearFit):
            raise BetahatError(
                f"This model cannot be fitted again without {listing(names)}, because it is not made of "
                "terms that can be dropped. Use lm, glm, penalized or nnet."
            )
        using = {label for label, own in variables.items() if set(columns_read(own.plan)) & set(names)}
        kept = terms.with_terms(term for term in terms.terms if not using & set(term))
        offsets = tuple(offset for offset in terms.offsets if offset not in using)
        offset = sum((column(model.frame.sources[own]) for own in offsets), np.zeros(self.frame.table.height))
        frame = replace(model.frame, offset=offset[self.frame.in_table(slice(None))] if offsets else None)
        rest = replace(model, frame=frame).recoded(replace(kept, offsets=offsets))
        try:
            with already_warned():
                # With no predictor left, a network or a smoother is the mean.
                has_curve = rest.design.terms.terms or not isinstance(self.fit, CurveFit)
                reduced = self.fit._fit(rest) if has_curve else fit_linear(rest, "classical")
                means = reduced.fitted if fold is None else cross_fitted(reduced._held_out, fold)
        except ConvergenceError as error:
            raise BetahatError(
                f"The model cannot be fitted again without {listing(names)}. {error}"
            ) from None
        return Reduced(means, reduced._dimension, rest)


def _estimator_dimension(estimator: Any) -> float:
    """The number of coefficients that are not zero. Trees and neighbours have none to count."""
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if isinstance(fit := getattr(last, "fit_", None), ModelFit):
        return fit._dimension
    if hasattr(last, "rank_"):
        return float(last.rank_ + last.fit_intercept)
    if hasattr(last, "coefs_"):
        return float(sum(map(np.count_nonzero, [*last.coefs_, *last.intercepts_])))
    if hasattr(last, "coef_"):
        return float(np.count_nonzero(last.coef_) + getattr(last, "fit_intercept", True))
    return np.nan


@dataclass(frozen=True, eq=False)
class EstimatorSubject(Subject):
    estimator: Any
    frame: Frame
    y: Floats
    response: str
    weights: Floats | None = None

    @property
    def df(self) -> float:
        return _estimator_dimension(self.estimator)

    def variance(self, means: Floats) -> Floats | float:
        return means * (1 - means) if hasattr(self.estimator, "classes_") else 1.0

    @property
    def predictors(self) -> list[str]:
        own = getattr(self.estimator, "feature_names_in_", self.frame.table.names)
        return [str(name) for name in own if name != self.response]

    def _features(self, names: Sequence[str], values: Mapping[str, Column]) -> Any:
        """The columns in the form in which the estimator first saw them."""
        table = self.frame.table
        if hasattr(self.estimator, "feature_names_in_"):
            return table.native_edited(names, self.frame.rows, values)
        edited = table.edited(names, self.frame.rows, values)
        with blaming("the estimator's columns"):
            return np.column_stack([numeric(edited.column(name)) for name in names])

    @cached_property
    def fitted(self) -> Floats:
        return self.mean_with({})

    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        return estimator_mean(self.estimator, self._features(self.predictors, values))

    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        from sklearn.base import clone
        from sklearn.utils import _safe_indexing

        others = [name for name in self.predictors if name not in names]
        features = self._features(others, {}) if others else None

        dimensions = [1.0]

        def predict(training: Ints, test: Ints) -> Floats:
            if features is None:
                return np.full(len(test), self.y[training].mean())
            try:
                fitted = clone(self.estimator).fit(_safe_indexing(features, training), self.y[training])
            except (ValueError, KeyError, IndexError, TypeError) as error:
                raise BetahatError(
                    f"The estimator cannot be fitted again without {listing(names)}: {error}"
                ) from error
            dimensions.append(_estimator_dimension(fitted))
            return estimator_mean(fitted, _safe_indexing(features, test))

        every = np.arange(len(self.y))
        expressions = {deparse(Name(name)): Name(name) for name in others}
        terms = Terms(Name(self.response), tuple((label,) for label in expressions), True, (), expressions)
        rest = build(terms, Inputs(self.frame.table, Environment(None), allowed=self.frame.mask), None)
        means = predict(every, every) if fold is None else cross_fitted(predict, fold)
        return Reduced(means, dimensions[-1], rest)


def estimator_mean(estimator: Any, features: Any) -> Floats:
    """A regressor's prediction, or a classifier's probability of its second class."""
    if (classes := getattr(estimator, "classes_", None)) is not None and (
        len(classes) != 2 or not hasattr(estimator, "predict_proba")
    ):
        raise BetahatError("A classifier must have two classes and predict_proba.")
    try:
        means = estimator.predict(features) if classes is None else estimator.predict_proba(features)[:, 1]
    except (ValueError, KeyError, AttributeError) as error:
        raise BetahatError(f"The estimator cannot predict from the data's columns: {error}") from error
    return np.asarray(means, dtype=np.float64).reshape(-1)


def _estimator_subject(estimator: Any, table: Table, response: str) -> EstimatorSubject:
    names = [str(name) for name in getattr(estimator, "feature_names_in_", table.names)]
    for name in (response, *names):
        if name not in table:
            raise unknown_column(name, table)
    missing = np.any([is_na(table.column(name)) for name in (response, *names)], axis=0)
    if missing.all():
        raise BetahatError("No rows are left: each lacks a value that the estimator uses.")
    frame = Frame(table, {}, np.flatnonzero(~missing) if missing.any() else None)
    y = table.column(response)[frame.in_table(slice(None))]
    if (classes := getattr(estimator, "classes_", None)) is not None:
        y = as_factor(y).labels() == level_name(classes[-1])
    with blaming(f"the response {response}"):
        return EstimatorSubject(estimator, frame, column(y), response)


def subject_of(fit: Any, data: Any, response: str | None) -> Subject:
    if isinstance(fit, ModelFit):
        if data is not None or response is not None:
            raise BetahatError("data= and response= are for scikit-learn estimators. A fit has its own.")
        return FitSubject(fit)
    if not hasattr(fit, "predict") or not hasattr(fit, "get_params"):
        raise BetahatError(f"This needs a fit or a scikit-learn estimator; got {type(fit).__name__}.")
    if data is None or not isinstance(response, str):
        raise BetahatError("A scikit-learn estimator needs data= and response=, the name of its column.")
    return _estimator_subject(fit, as_table(data), response)
