"""A scikit-learn estimator with its data, made to answer the same questions as a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor
from betahat.data.opening import as_table
from betahat.data.table import Table
from betahat.design.expressions.plan import unknown_column
from betahat.design.expressions.user import Environment
from betahat.design.expressions.values import as_factor, column, is_na, numeric
from betahat.design.folds import assign_folds
from betahat.design.frame import Frame
from betahat.design.inputs import Inputs
from betahat.design.preparing import Updated, additive_terms, build
from betahat.errors import BetahatError, DataError, blaming, listing, warn
from betahat.families.family import GAUSSIAN, read_family
from betahat.inference.dependence.subject import FitSubject, Reduced, Subject, cross_fitted
from betahat.inference.predictors import nearest_values
from betahat.inference.requirements import has_coefficients
from betahat.models.fit import Fit, refuse_path
from betahat.support.arrays import Floats, Ints, Mask

_DEFAULT_FOLDS = 5


def fixed_folds(frame: Frame) -> Ints:
    return assign_folds(min(_DEFAULT_FOLDS, frame.counts.clusters or len(frame)), frame, 0)


def _inner_fit(estimator: Any) -> Fit | None:
    """The fit inside one of betahat's own estimators."""
    return as_fit(getattr(estimator, "fit_", None))


def _coefficient_count(estimator: Any) -> float:
    """The number of coefficients that are not zero. Trees and neighbours have none to count."""
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if fit := _inner_fit(last):
        return fit.df_model
    if hasattr(last, "rank_"):
        return float(last.rank_ + last.fit_intercept)
    if hasattr(last, "coefs_"):
        return float(sum(map(np.count_nonzero, [*last.coefs_, *last.intercepts_])))
    if hasattr(last, "coef_"):
        return float(np.count_nonzero(last.coef_) + getattr(last, "fit_intercept", True))
    return np.nan


def _feature_names(estimator: Any, table: Table, response: str) -> list[str]:
    if hasattr(estimator, "feature_names_in_"):
        return [str(name) for name in estimator.feature_names_in_ if name != response]
    names = [name for name in table.names if name != response]
    if len(names) != (wanted := getattr(estimator, "n_features_in_", len(names))):
        raise DataError(
            f"The estimator was fitted to {wanted} columns without names, so data= must hold just those, "
            f"in order, and the response. It has {listing(names)}."
        )
    return names


@dataclass(frozen=True, eq=False)
class EstimatorSubject(Subject):
    estimator: Any
    response: str

    @property
    def df(self) -> float:
        return _coefficient_count(self.estimator)

    def fitted(self) -> Floats:
        return self.mean_with({})

    def default_folds(self) -> Ints | None:
        """Trees and nearest neighbours can fit their training rows exactly, which leaves no residuals."""
        return fixed_folds(self.frame) if np.isnan(self.df) else None

    def plausible(self, name: str, grid: Floats, values: Floats) -> Floats:
        """Values that occur, since the estimator may take the column for codes or dates."""
        return nearest_values(grid, values)

    def mean_with(self, values: Mapping[str, Column]) -> Floats:
        """The prediction for each row, with some predictors set to these single values."""
        return estimator_mean(self.estimator, self._features(self.predictors, values))

    def _features(self, names: Sequence[str], values: Mapping[str, Column]) -> Any:
        """The columns in the form in which the estimator first saw them."""
        table = self.frame.table
        if hasattr(self.estimator, "feature_names_in_"):
            return table.native_edited(names, self.frame.rows, values)
        edited = table.edited(names, self.frame.rows, values)
        with blaming("the estimator's columns"):
            return np.column_stack([numeric(edited.column(name)) for name in names])

    def _refit(self, features: Any, rows: Ints, names: Sequence[str]) -> Any:
        from sklearn.base import clone
        from sklearn.utils import _safe_indexing

        classes, y = getattr(self.estimator, "classes_", None), self.y[rows]
        try:
            labels = y if classes is None else classes[y.astype(np.intp)]
            return clone(self.estimator).fit(_safe_indexing(features, rows), labels)
        except (ValueError, KeyError, IndexError, TypeError, BetahatError) as error:
            message = f"The estimator cannot be fitted again without {listing(names)}: {error}"
            raise BetahatError(message) from error

    def without(self, names: Sequence[str], fold: Ints | None) -> Reduced:
        from sklearn.utils import _safe_indexing

        every, others = np.arange(len(self.y)), [name for name in self.predictors if name not in names]
        if _inner_fit(self.estimator) and hasattr(self.estimator, "feature_names_in_"):
            whole = self._refit(self._features(self.predictors, {}), every, names)
            return FitSubject.of(whole.fit_).without(names, fold)

        terms = additive_terms(self.response, others, intercept=True)
        inputs = Inputs(self.frame.table, Environment(None))
        rest = build(Updated(terms, None, {}, None), inputs, None, within=self.frame.mask)
        if not others:
            mean = np.full(len(every), self.y.mean())
            means = mean if fold is None else cross_fitted(lambda rows, _: self.y[rows].mean(), fold)
            return Reduced(means, 1.0, rest)
        if np.isnan(self.df) or hasattr(self.estimator, "steps"):
            # These may pick columns by name or by place, so a column is held constant instead.
            features = self._features(self.predictors, {name: self.values(name)[:1] for name in names})
        else:
            features = self._features(others, {})

        def held_out(training: Ints, test: Ints) -> Floats:
            return estimator_mean(self._refit(features, training, names), _safe_indexing(features, test))

        if fold is not None:
            return Reduced(cross_fitted(held_out, fold), np.nan, rest)
        reduced = self._refit(features, every, names)
        return Reduced(estimator_mean(reduced, features), _coefficient_count(reduced), rest)


def estimator_mean(estimator: Any, features: Any) -> Floats:
    """A regressor's prediction, or a classifier's probability of its second class."""
    is_classifier = hasattr(estimator, "classes_")
    if is_classifier and (len(estimator.classes_) != 2 or not hasattr(estimator, "predict_proba")):
        raise BetahatError("A classifier must have two classes and predict_proba.")
    try:
        means = estimator.predict_proba(features)[:, 1] if is_classifier else estimator.predict(features)
    except (ValueError, KeyError, AttributeError) as error:
        raise BetahatError(f"The estimator cannot predict from the data's columns: {error}") from error
    return np.asarray(means, dtype=np.float64).reshape(-1)


def _is_second_class(y: Column, classes: Any) -> Mask:
    known = read_column(classes, "the classes")
    is_text = any(isinstance(side, Factor) and side.kind != "logical" for side in (y, known))
    labels, wanted = (as_factor(side).labels() if is_text else column(side) for side in (y, known))
    if not (is_known := np.isin(labels, wanted)).all():
        raise DataError(f"it has the value {labels[~is_known][0]}, but the classes are {listing(wanted)}")
    return np.asarray(labels == wanted[-1])


def estimator_subject(estimator: Any, data: Any, response: str | None, is_refitted: bool) -> EstimatorSubject:
    """Incomplete rows are kept only if the estimator can predict them and will not be fitted again."""
    if not hasattr(estimator, "predict") or not hasattr(estimator, "get_params"):
        refuse_path(estimator, "This")
        raise BetahatError(f"This needs a fit or a scikit-learn estimator; got {type(estimator).__name__}.")
    if data is None or not isinstance(response, str):
        raise BetahatError("A scikit-learn estimator needs data= and response=, the name of its column.")
    table = as_table(data)
    if response not in table:
        raise unknown_column(response, table)
    for name in (names := _feature_names(estimator, table, response)):
        if name not in table:
            raise unknown_column(name, table)

    is_classifier, fit = hasattr(estimator, "classes_"), _inner_fit(estimator)
    family = fit.family_instance if fit else read_family("binomial", None) if is_classifier else GAUSSIAN
    is_flexible = not (has_coefficients(fit) if fit else hasattr(estimator, "coef_"))

    def leaving_out(missing: Mask) -> EstimatorSubject:
        if missing.all():
            raise BetahatError("No rows are left: each lacks a value that the estimator uses.")
        frame = Frame(table, {}, np.flatnonzero(~missing) if missing.any() else None)
        y = table.column(response)[frame.in_table(slice(None))]
        with blaming(f"the response {response}"):
            y = column(_is_second_class(y, estimator.classes_) if is_classifier else y)
        return EstimatorSubject(frame, y, None, family, names, (), is_flexible, estimator, response)

    no_response = is_na(table.column(response))
    incomplete = np.any([is_na(table.column(name)) for name in names], axis=0) & ~no_response
    if incomplete.any() and _predicts_every_row(subject := leaving_out(no_response)):
        if not is_refitted:
            return subject
        warn(f"{incomplete.sum():,} rows lack a predictor, so the residuals leave them out.")
    return leaving_out(no_response | incomplete)


def _predicts_every_row(subject: EstimatorSubject) -> bool:
    try:
        return bool(np.isfinite(subject.fitted()).all())
    except BetahatError:
        return False


def as_fit(given: Any, data: Any = None, response: str | None = None) -> Fit | None:
    """What a user gave, if that is a fit. Anything else is taken for an estimator."""
    if not isinstance(given, Fit):
        return None
    if data is not None or response is not None:
        raise BetahatError("data= and response= are for scikit-learn estimators. A fit has its own.")
    return given
