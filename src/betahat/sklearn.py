"""Formula models as scikit-learn estimators, for pipelines, cross-validation and grid searches."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse

from betahat.data.alignment import require_same_order
from betahat.data.columns import Column, read_column
from betahat.data.factor import Factor
from betahat.data.opening import as_table, is_table, table_of_matrix
from betahat.data.table import Table, free_name
from betahat.design.expressions.values import as_factor, is_na
from betahat.errors import BetahatError, DataError, choose, listing
from betahat.formula.parser import parse_formula
from betahat.formula.syntax import Formula, Name, deparse
from betahat.models.fit import Fit
from betahat.models.registry import FITS, Kind
from betahat.support.arrays import Array, Floats

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d
except ImportError as error:
    raise ImportError(
        'betahat.sklearn needs scikit-learn: install betahat with the extra "[sklearn]".'
    ) from error

__all__ = ["FormulaClassifier", "FormulaRegressor"]


def _is_of_categories(kind: Kind) -> bool:
    """Whether it is a classifier as it stands, and so takes any number of classes."""
    return kind.as_classifier == {}


def _is_same(first: Column, second: Column) -> bool:
    if isinstance(first, Factor) or isinstance(second, Factor):
        return np.array_equal(as_factor(first).labels(), as_factor(second).labels())
    return np.array_equal(first, second, equal_nan=True)


def _is_table(features: Any) -> bool:
    return is_table(features) and not issparse(features)  # One sparse format is a dict.


def _table(features: Any) -> Table:
    if _is_table(features):
        return as_table(features)
    # scikit-learn refuses a matrix in its own words. Its copy is not used, since that would lose a mask.
    check_array(features, dtype=None, ensure_all_finite=False, input_name="X")
    try:
        return table_of_matrix(features)
    except DataError:
        with suppress(ValueError):  # Its callers expect a TypeError for what is neither a number nor text.
            check_array(features, ensure_all_finite=False)
        raise


def _target(y: Any) -> Column:
    if len(getattr(y, "shape", ())) == 2:
        column_or_1d(y, warn=True)
    return read_column(y, "y")


class _FormulaEstimator(BaseEstimator):  # type: ignore[misc]
    """The model's own options are parameters too, so a grid search can vary `lam` or `hidden`."""

    expected_failed_checks: ClassVar[dict[str, str]] = {}

    def __init__(self, formula: str, model: str | None, options: dict[str, Any]) -> None:
        self.formula, self.model, self.options = formula, model, options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, as scikit-learn's `clone` and searches read them.

        Args:
            deep: Ignored, since no parameter is an estimator.

        Returns:
            The formula, the model and its options, by name.

        >>> bh.sklearn.FormulaRegressor("~ x", vcov="HC1").get_params()
        {'formula': '~ x', 'model': 'lm', 'vcov': 'HC1'}
        """
        return {"formula": self.formula, "model": self.model, **self.options}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next fit.

        Args:
            **params: The formula, the model, or any of its options.

        Returns:
            This estimator.

        >>> bh.sklearn.FormulaRegressor("~ x").set_params(model="glm")
        FormulaRegressor(formula='~ x', model='glm')
        """
        self.formula, self.model = params.pop("formula", self.formula), params.pop("model", self.model)
        self.options = self.options | params
        return self

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({parameters})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _lacks_y(self) -> DataError:
        return DataError(f"{self!r} requires y to be passed, but the target y is None.")

    def _fit(
        self,
        kind: Kind,
        features: Any,
        table: Table,
        y: Column | None,
        sample_weight: Any,
        defaults: Mapping[str, Any],
        labels: Column | None = None,
    ) -> Self:
        """A classifier's y stands for its `labels`."""
        formula = parse_formula(self.formula)
        if y is None and formula.response is None:
            raise self._lacks_y()
        self.n_features_in_ = len(table.names)
        if _is_table(features):
            self.feature_names_in_ = np.array(table.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if y is not None:
            # scikit-learn scores predictions against y itself, so the formula may not transform it.
            if not isinstance(formula.response, Name | None):
                raise BetahatError(
                    f"With y given, the formula's left side must be a plain name, not "
                    f"{deparse(formula.response)}. To transform the response, use TransformedTargetRegressor."
                )
            if len(y) != table.height:
                raise DataError(f"X has {table.height:,} rows, but y has {len(y):,} values.")
            response = formula.response or Name(free_name("y", table.names))
            if response.name in table and not _is_same(
                table.column(response.name), y if labels is None else labels
            ):
                raise DataError(
                    f"X has a column {response.name} that is not y. If it is a predictor, "
                    "leave out the formula's left side."
                )
            formula = Formula(response, formula.predictors)
            table = table.edited(list(dict.fromkeys([*table.names, response.name])), None, {response.name: y})
        options = (
            dict(defaults) | self.options | ({} if sample_weight is None else {"weights": sample_weight})
        )
        try:
            self.fit_: Fit = kind.function(str(formula), table, **options)
        except BetahatError as error:
            if not _is_table(features):
                error.add_note(
                    "X is a matrix, so its columns are x1, x2 and so on. "
                    'A pipeline keeps their names after set_output(transform="pandas").'
                )
            raise
        return self

    def _mean(self, features: Any) -> Floats:
        check_is_fitted(self, "fit_")
        # Cross-validation holds out groups, for which a typical group's prediction is the best there is.
        unseen = "population" if "population" in self.fit_.unseen_choices else "error"
        if isinstance(features, Mapping) and _is_table(features):  # It may be one record.
            return self.fit_.predict(features, unseen=unseen)
        table = _table(features)
        if not _is_table(features) and len(table.names) != self.n_features_in_:
            raise DataError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self.fit_.predict(table, unseen=unseen)


class FormulaRegressor(RegressorMixin, _FormulaEstimator):  # type: ignore[misc]
    """`model` names a fitting function, which gets the other options. After `fit`, `fit_` is its result.

    X is a table, or a matrix whose columns are x1, x2 and so on. Without y, X holds the response.
    """

    def __init__(self, formula: str, model: str = "lm", **options: Any) -> None:
        super().__init__(formula, model, options)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: A table, or a matrix whose columns are x1, x2 and so on.
            y: The response. Without it, the formula's left side reads X.
            sample_weight: The model's `weights`.

        Returns:
            This estimator, with betahat's result in `fit_`.

        >>> line = bh.sklearn.FormulaRegressor("~ x").fit({"x": [1, 2, 3]}, [2, 4, 7])
        >>> round(line.fit_.coef["x"], 2)
        2.5
        """
        if _is_of_categories(kind := FITS[choose("model", str(self.model), FITS)]):
            raise BetahatError(f"{kind.name} predicts classes, not numbers. Use FormulaClassifier.")
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
        return self._fit(kind, X, _table(X), None if y is None else _target(y), sample_weight, {})

    def predict(self, X: Any) -> Floats:
        """The mean of the response in each row.

        Args:
            X: As in `fit`.

        Returns:
            An array, with NaN for a row that lacks a predictor.

        >>> line = bh.sklearn.FormulaRegressor("~ x").fit({"x": [1, 2, 3]}, [2, 4, 7])
        >>> line.predict({"x": [4]}).round(2)
        array([9.33])
        """
        return self._mean(X)


class FormulaClassifier(ClassifierMixin, _FormulaEstimator):  # type: ignore[misc]
    """As `FormulaRegressor`, for classes. The default `model` is "glm" for two, and "multinom" for more.

    `expected_failed_checks` gives the checks of `check_estimator` that cannot apply, with the reasons.
    """

    expected_failed_checks: ClassVar[dict[str, str]] = {
        "check_estimators_pickle": (
            "It asks for the class of rows with missing values, which a formula does not impute."
        ),
        "check_sample_weight_equivalence_on_dense_data": (
            "It fits 30 columns to 15 rows, so the classes are separated and new rows have no class."
        ),
    }

    def __init__(self, formula: str, model: str | None = None, **options: Any) -> None:
        super().__init__(formula, model, options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.model is None or any(
            kind.name == self.model and _is_of_categories(kind) for kind in FITS.values()
        )
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: A table, or a matrix whose columns are x1, x2 and so on.
            y: Each row's class. For "polr", numbers or a categorical whose levels are in order.
            sample_weight: The model's `weights`.

        Returns:
            This estimator, with betahat's result in `fit_` and the sorted classes in `classes_`.

        >>> model = bh.sklearn.FormulaClassifier("~ x").fit({"x": [1, 2, 3, 4]}, ["a", "b", "a", "b"])
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        classifiers = [name for name, kind in FITS.items() if kind.as_classifier is not None]
        if self.model is not None:
            choose("A classifier's model", self.model, classifiers)
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
        table = _table(X)
        if y is None:
            raise self._lacks_y()
        if is_na(labels := _target(y)).any():
            raise DataError("y has missing values. Leave those rows out.")
        values = np.asarray(y).reshape(-1)
        self.classes_, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            with np.errstate(invalid="ignore"):
                check_classification_targets(values)
        if count == 1:
            raise DataError(f"y has only one class, {listing(self.classes_)}, so there is nothing to model.")
        kind = FITS[self.model or ("glm" if count == 2 else "multinom")]
        if _is_of_categories(kind):
            self._fit(kind, X, table, labels, sample_weight, {})
            # scikit-learn's scores need the classes sorted. The fit has its own order, and lacks any
            # class whose rows have no weight.
            names = as_factor(labels[firsts]).labels()
            self._class_of_level = np.array([names == level for level in self.fit_.levels], dtype=np.float64)
            return self
        if count > 2:
            raise DataError(
                f"Only binary classification is supported by {kind.name}, which needs two classes. "
                f'y has {count}: {listing(self.classes_)}. Use model="multinom".'
            )
        return self._fit(
            kind, X, table, codes.astype(np.float64), sample_weight, kind.as_classifier or {}, labels
        )

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in each row.

        Args:
            X: As in `fit`.

        Returns:
            An array with a column for each of `classes_`.

        >>> model = bh.sklearn.FormulaClassifier("~ x").fit({"x": [1, 2, 3, 4]}, ["a", "b", "a", "b"])
        >>> model.predict_proba({"x": [2.5]}).round(2)
        array([[0.5, 0.5]])
        """
        mean = self._mean(X)
        return mean @ self._class_of_level if self.fit_.levels else np.column_stack([1 - mean, mean])

    def predict(self, X: Any) -> Array:
        """The likeliest class in each row.

        Args:
            X: As in `fit`. No row may lack a predictor.

        Returns:
            An array of classes.

        >>> model = bh.sklearn.FormulaClassifier("~ x").fit({"x": [1, 2, 3, 4]}, ["a", "b", "a", "b"])
        >>> model.predict({"x": [0, 5]}).tolist()
        ['a', 'b']
        """
        if np.isnan(chances := self.predict_proba(X)).any():
            raise DataError(
                "Some rows have no prediction, and so no class. Impute their values, or use predict_proba."
            )
        return np.asarray(self.classes_[chances.argmax(axis=1)])
