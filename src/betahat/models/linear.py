"""What the fits share whose mean depends on the data through X b."""

import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from betahat.data.columns import library_of
from betahat.data.results import DataFrame
from betahat.data.table import Table, free_name
from betahat.design import new_data
from betahat.design.folds import left_out_shifts
from betahat.design.matrix import matrix_table
from betahat.design.model import Model
from betahat.errors import BetahatError
from betahat.estimation.effects import AbsorbedEffects, Effects, linear_effects
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor, inestimable_rows
from betahat.estimation.null import null_deviance
from betahat.estimation.term_parts import contributions, term_parts
from betahat.models import summary
from betahat.models.parametric import ParametricFit
from betahat.support import text
from betahat.support.arrays import Floats, Mask
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure


@dataclass(frozen=True, eq=False, repr=False)
class TermsFit(ParametricFit):
    """A fit whose link is a sum of terms, X b, and of any absorbed effects."""

    # R centres the terms of lm and glm, and mgcv leaves those of gam as they are.
    _centres_terms: ClassVar[bool] = True

    @property
    def _column_coefficients(self) -> Floats:
        """One for each of the design's columns."""
        return self.predictor.coefficients

    def _inestimable_rows(self, model: Model) -> Mask:
        return np.isnan(self.predictor.link(model))

    @property
    def r_squared(self) -> float:
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def df_null(self) -> int:
        """The degrees of freedom of `null_deviance`."""
        return self.nobs - len(self.model.constant_columns)

    @figure
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return null_deviance(self.response)

    @figure
    def success(self) -> str:
        """The level of a binomial response that counts as 1, or else an empty string."""
        return self.response.success

    def _family_line(self, parameters: str = "") -> str:
        success = f"; the success is {self.success}" * bool(self.success)
        return f"Family: {self.family}, link: {self.link}{parameters}{success}"

    def _deviance_lines(self, *of_null: str) -> list[str]:
        """The end of a summary."""
        family, df = self.family_instance, text.degrees(self.df_residual)
        dispersion = (
            f"{text.number(self.dispersion)}, estimated" if family.estimates_dispersion else "1, fixed"
        )
        return [
            f"Dispersion: {dispersion}",
            *of_null,
            f"Residual deviance: {text.number(self.deviance, 5)} on {df} degrees of freedom",
            *([] if family.is_quasi else [f"AIC: {text.number(self.aic, 5)}"]),
        ]

    def model_matrix(self) -> DataFrame:
        """The model's columns in the rows used.

        Returns:
            A table with a column for each coefficient.

        >>> bh.lm("y ~ g", {"g": ["a", "b", "b"], "y": [2, 4, 7]}).model_matrix().columns
        ['(Intercept)', 'gb']
        """
        return matrix_table(self.model.design, self.model.encoder, self.model.frame)

    @cached_property
    def term_centres(self) -> Floats:
        """What `predict_terms` takes from each column: its unweighted mean, or zero."""
        if not (self._centres_terms and self.model.design.terms.intercept):
            return np.zeros(self.model.design.width)

        def sums(part: Model) -> Floats:
            return part.total(lambda run: (block := part.block(run)).weighted_sums(np.ones((1, len(block)))))

        return np.asarray(self.model.over(sums, operator.add)[0, :-1] / self.nobs)

    @public
    def predict_terms(self, newdata: Any = None, *, unseen: str = "error") -> DataFrame:
        """What each term adds to the linear predictor, as R's `predict(type = "terms")`.

        With an intercept, each term is centred at its mean in the rows used; those of a `gam` are not.

        Args:
            newdata: As in `predict`.
            unseen: As in `predict`.

        Returns:
            A table with a column for each term, and for each level's curve of a smooth. Its rows sum to
            the linear predictor, less a constant and any offset.

        >>> fit = bh.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]})
        >>> fit.predict_terms({"x": [0, 4]})["x"].round(2).to_list()
        [-5.0, 5.0]
        """
        if not (parts := term_parts(self.model.design)):
            raise BetahatError("The model has no terms. Use predict.")
        coefficients, centres, on = self._column_coefficients, self.term_centres, self._on(unseen)
        names: list[str] = []
        for part in parts:  # Two smooths of the same variables share a label.
            names.append(free_name(part.name, names))

        def on_used(rows: FittedRows) -> DataFrame:
            values = contributions(rows.model, parts, coefficients, centres)
            return rows.frame.table.aligned(rows.frame.rows, dict(zip(names, values, strict=True)))

        def on_new(table: Table) -> dict[str, Floats]:
            values = contributions(model := on(table), parts, coefficients, centres)
            values[:, self._inestimable_rows(model)] = np.nan
            return dict(zip(names, model.frame.scatter(values), strict=True))

        if newdata is None:
            return self._table_by_row(on_used, [])
        data = new_data.open_new(self.model, newdata, self.predictor.plans(self.model))
        library = data.library if library_of(newdata) else self.model.library
        return new_data.table_by_rows(data, self.predictors, on_new, library)


@dataclass(frozen=True, eq=False, repr=False)
class LinearPredictorFit(TermsFit):
    """A fit whose mean depends on the data through X b."""

    @property
    def predictor(self) -> LinearPredictor:
        raise NotImplementedError

    @property
    def structure(self) -> Solution:
        return self.predictor.structure

    @property
    def effects(self) -> Effects | AbsorbedEffects:
        return linear_effects(self.predictor, self.estimates)

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.predictor.structure.decomposition.rank

    @property
    def df_model(self) -> float:
        return self.rank

    def _inestimable_rows(self, model: Model) -> Mask:
        return inestimable_rows(self.structure, model)

    @property
    def _width_notes(self) -> list[str]:
        width, left = self.model.design.width, self.df_residual
        if width <= self.nobs and (left or not self.family_instance.estimates_dispersion):
            return []
        return [
            f"The model has {text.count(width, 'column')} but only {text.count(self.nobs, 'row')}: fitting "
            f"{text.count(self.rank, 'coefficient')} leaves {left:,} degrees of freedom for error."
        ]

    @property
    def merits(self) -> dict[str, float]:
        if not self.family_instance.is_linear:
            return super().merits
        has_clusters = self.model.counts.clusters is not None
        is_undefined = has_clusters and (
            self.model.is_streamed or isinstance(self.model.inputs.cluster, tuple)
        )
        loocv = np.nan if is_undefined else self._total(self._left_out_squares)
        return super().merits | {"rss": self.deviance, "loocv": loocv / self.nobs}

    def _left_out_squares(self, rows: FittedRows) -> float:
        """The sum of weighted squared errors, with each row or cluster left out of the fit in turn."""
        residuals, weights = rows.residuals("response"), rows.response.full_weights
        if rows.frame.cluster is None:
            slack = 1 - np.asarray(rows.leverage)
            return float(weights @ (residuals / np.where(slack > 0, slack, np.nan)) ** 2)
        solution = self.predictor.solution
        shifts = left_out_shifts(rows.model, solution.basis, solution.root, rows.scores, weights)
        return float(weights @ (residuals + shifts) ** 2)

    def _glance(self) -> dict[str, float]:
        return self._named("null_deviance df_null loglik aic bic deviance df_residual nobs dispersion")

    def _coefficient_tables(self) -> list[text.Part]:
        return summary.coefficients(self.estimates, self._tabulated)

    def _summary(self) -> list[text.Part]:
        null = f"Null deviance: {text.number(self.null_deviance, 5)} on {self.df_null:,} degrees of freedom"
        return [
            self._family_line(),
            "",
            *self._coefficient_tables(),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            *self.details,
            *self._deviance_lines(null),
        ]
