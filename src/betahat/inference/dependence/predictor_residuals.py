"""Predictors as columns of numbers, and what the reduced model's terms leave unexplained of each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import free_name
from betahat.design.expressions.values import as_factor, is_na
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, DataError, already_warned
from betahat.inference.dependence.adaptive_terms import adaptive_terms
from betahat.inference.dependence.estimator import estimator_mean, fixed_folds
from betahat.inference.dependence.std_error import fitted_from_sums
from betahat.inference.dependence.subject import Reduced, Subject, cross_fitted
from betahat.inference.predictors import columns_in
from betahat.models.lm import LinearSettings
from betahat.support.arrays import Floats, Ints

_MOST_LEVELS = 1_000
# Of a factor's indicators, this many have terms chosen for them.
_MOST_TARGETS = 20


class Regressed(NamedTuple):
    """Columns and their residuals on the terms of `rest`. Both arrays have a row for each name."""

    names: list[str]
    values: Floats
    residuals: Floats
    rest: Model


class _Predictor(NamedTuple):
    """A factor gives an indicator for each level after the first, and has `codes`."""

    names: list[str]
    values: Floats
    codes: Ints | None = None


def _predictor(subject: Subject, name: str) -> _Predictor:
    values, table = subject.values(name), subject.frame.table
    if clock := table.clock(name):  # A slope is in the unit that a formula gives the column.
        is_dates = clock.is_moment and not clock.has_time_of_day(np.asarray(table.column(name)))
        values = (clock.as_dates() if is_dates else clock).counted(np.asarray(values))
    if not isinstance(values, Factor) and name in subject.factor_columns:
        values = as_factor(values)
    if is_na(values).any():
        raise DataError(
            f"{name} is missing in some of the rows used, so it has no covariance with the residuals."
        )
    if not isinstance(values, Factor):
        return _Predictor([name], values[None])
    if (count := len(values.levels)) > _MOST_LEVELS:
        raise DataError(f"{name} has {count:,} levels, and the limit here is {_MOST_LEVELS:,}.")
    if count == 1:
        raise DataError(f"{name} has one level in the rows used, so nothing can depend on it.")
    indicators = (values.codes == np.arange(1, count)[:, None]).astype(np.float64)
    return _Predictor([name + level for level in values.levels[1:]], indicators, values.codes)


def _linear_means(subject: Subject, rest: Model, x: _Predictor, fold: Ints | None) -> Floats:
    """The fitted values of each of x's columns, by least squares on the terms of `rest`."""
    model = rest.with_frame(
        replace(rest.frame, response=x.values[0], offset=None, cluster=None, weights=subject.weights)
    )

    def predict(training: Model, test: Model, rows: Ints | slice) -> Floats:
        with already_warned():
            fit = LinearSettings().fit(training)
            first = fit.predictor.link(test)
        if x.codes is None or len(x.names) == 1:
            return first[None]
        # The first indicator's decomposition serves for all, and X'Wy is then just a sum for each level.
        sums = fit.predictor.gradient(training, fit.response.full_weights, x.codes[rows], len(x.names) + 1)
        means = fitted_from_sums(fit.predictor.solution, sums[1:], test)
        means[:, np.isnan(first)] = np.nan
        return means

    if fold is None:
        return predict(model, model, slice(None))
    return cross_fitted(
        lambda rows, test: predict(model.subset(rows), model.subset(test), rows), fold, (len(x.names),)
    )


def _columns(rest: Model) -> Floats:
    """The model matrix, transposed and without the intercept."""
    first, width = int(rest.design.terms.intercept), rest.design.width
    return rest.by_row(lambda run: rest.block(run).toarray()[first:-1], (width - first,))


def _widened(subject: Subject, reduced: Reduced, values: Floats, fold: Ints | None, learner: Any) -> Model:
    """Rich terms to regress x on, since a curve that both regressions miss would pass for dependence.

    They are chosen to explain x and the response, and include the reduced model's means and any learner's.
    """
    terms = adaptive_terms(_columns(reduced.rest), np.vstack([values[:_MOST_TARGETS], subject.y]))
    if learner is not None:
        fold = fixed_folds(subject.frame) if fold is None else fold
        terms += map(_learning(subject, reduced.rest, learner, fold), values)
    return prepare(np.array([*terms, reduced.means]).T, subject.y, weights=None, contrasts=None, env=None)


def _learning(subject: Subject, rest: Model, learner: Any, fold: Ints | None) -> Callable[[Floats], Floats]:
    """A function that gives one column's means by a scikit-learn regressor."""
    if not (hasattr(learner, "fit") and hasattr(learner, "get_params")):
        raise BetahatError(f"learner must be a scikit-learn regressor; got {type(learner).__name__}.")
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing

    if hasattr(learner, "formula"):  # A formula names the data's own columns.
        read = columns_in(rest.design, rest.design.terms.terms)
        names = [name for name in subject.predictors if name in read]
        features = subject.frame.table.native_edited(names, subject.frame.rows, {})
    else:
        features = _columns(rest).T

    def means(x: Floats) -> Floats:
        def predict(training: Ints, test: Ints) -> Floats:
            fitted = clone(learner).fit(_safe_indexing(features, training), x[training])
            return estimator_mean(fitted, _safe_indexing(features, test))

        every = np.arange(len(x))
        return predict(every, every) if fold is None else cross_fitted(predict, fold)

    return means


def regressed(
    subject: Subject, reduced: Reduced, names: Sequence[str], fold: Ints | None, learner: Any = None
) -> Regressed:
    """The named predictors, regressed on what is left of the model."""
    predictors, rest = [_predictor(subject, name) for name in names], reduced.rest
    values = _stacked([x.values for x in predictors])
    if subject.is_flexible and rest.design.terms.terms:
        rest, fold, learner = _widened(subject, reduced, values, fold, learner), None, None
    if learner is None or not rest.design.terms.terms:
        means = _stacked([_linear_means(subject, rest, x, fold) for x in predictors])
    else:
        means = np.array([*map(_learning(subject, rest, learner, fold), values)])
    labels: list[str] = []
    for label in (label for x in predictors for label in x.names):
        labels.append(free_name(label, labels))  # The level 1 of g and a column g1 would share a name.
    return Regressed(labels, values, np.subtract(values, means, out=means), rest)


def _stacked(arrays: Sequence[Floats]) -> Floats:
    """A large factor's indicators are not worth copying."""
    return arrays[0] if len(arrays) == 1 else np.vstack(arrays)
