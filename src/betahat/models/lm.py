"""The linear model."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from betahat import progress as progress_bar, text
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.errors import warn
from betahat.lazy import cached_property
from betahat.linalg.triangle import Triangle
from betahat.models import distributions, sandwich, summary
from betahat.models.effects import Effects
from betahat.models.fit import PERFECT_FIT
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.model import Model
from betahat.models.model_fit import least_squares_residuals
from betahat.models.normal_errors import NormalErrors
from betahat.models.preparing import prepare
from betahat.models.solve import Solution, least_squares


@public
def lm(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "LinearFit":
    """Fit a linear model by least squares, from a formula and a table or from `(X, y)` as they are.

    `weights` and `cluster` are each a column, an expression or an array. `vcov` is "classical" or
    "HC0" to "HC3". `contrasts` maps a factor to its coding, and `env` supplies other names.
    """
    with progress_bar.task("lm", progress):
        model = prepare(
            formula, data, weights=weights, cluster=cluster, contrasts=contrasts, env=env, streams=True
        )
        return fit_linear(model, sandwich.default_kind(vcov, cluster, "HC1"))


def fit_linear(model: Model, vcov: str) -> "LinearFit":
    sandwich.check_kind(vcov, model)
    solution = least_squares(model)
    fit = LinearFit(model, vcov, _least_squares=solution)
    fit._warn_if_too_wide()
    return fit


class LinearFit(LinearPredictorFit, NormalErrors):
    """The result of `lm`."""

    _title = "Linear model"
    _least_squares: Solution

    @property
    def _solution(self) -> Solution:
        return self._least_squares

    def _fit(self, model: Model) -> Self:
        return fit_linear(model, self._vcov_kind)  # type: ignore[return-value]

    @property
    def _y(self) -> Floats:
        return self._model.numeric_response()

    @property
    def _triangle(self) -> Triangle:
        return self._solution.decomposition.triangle

    @property
    def _working_weights(self) -> Floats | None:
        return self._model.frame.weights

    @property
    def deviance(self) -> float:
        return self._solution.decomposition.rss if self.df_residual else 0.0

    @property
    def fitted(self) -> Floats:
        return self._training_link

    def _residuals(self, kind: str) -> Floats:
        return least_squares_residuals(self._y - self.fitted, self._prior_weights, kind)

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        # A linear model's sum of squares is exactly quadratic.
        return self._wald_limits(level)

    def _warn_if_perfect(self) -> None:
        if (
            self.df_residual
            and self.sigma <= 1e-15 * self._solution.decomposition.magnitude[-1] / self.df_residual**0.5
        ):
            warn(PERFECT_FIT)

    @cached_property
    def _overall(self) -> dict[str, float]:
        """R² and the F test, against the model that has only the constant."""
        constant = self._model.constant_columns
        df = self.rank - len(constant)
        if not df:
            return {
                "r_squared": 0.0,
                "adj_r_squared": 0.0,
                "statistic": np.nan,
                "p_value": np.nan,
                "df": np.nan,
            }
        if self._model.design.terms.intercept or not len(constant):
            explained = np.float64(self._solution.decomposition.explained(intercept=bool(len(constant))))
        else:
            explained = np.float64(self._triangle.select(constant).rss - self.deviance)
        with np.errstate(divide="ignore", invalid="ignore"):
            total = explained + self.deviance
            chi_square = explained / self._dispersion
            if not self._is_classical:
                chi_square = np.float64(Effects.of(self).beyond(constant)[1])
            statistic, p_value = distributions.joint_test(chi_square, df, self._df_tests)
            adjusted = 1 - self._dispersion * (self.nobs - len(constant)) / total
            figures = explained / total, adjusted, statistic, p_value
        return dict(
            zip(("r_squared", "adj_r_squared", "statistic", "p_value"), map(float, figures), strict=True)
        ) | {"df": df}

    def _merits(self) -> dict[str, float]:
        return self._overall | super()._merits() | self._least_squares_merits()

    def glance(self) -> DataFrame:
        overall = self._overall
        return self._row(
            r_squared=overall["r_squared"],
            adj_r_squared=overall["adj_r_squared"],
            sigma=self.sigma,
            statistic=overall["statistic"],
            p_value=overall["p_value"],
            df=overall["df"],
            loglik=self.loglik,
            aic=self.aic,
            bic=self.bic,
            deviance=self.deviance,
            df_residual=self.df_residual,
            nobs=self.nobs,
        )

    def summary(self) -> text.Report:
        census, overall = self._census, self._overall
        lines = [
            f"{self._title}: {self.formula}",
            "",
            *summary.residual_lines(self._residual_quartiles, census),
            *summary.coefficient_lines(list(self.coef), self._tests(), "t"),
            *summary.note_lines(self._variance_notes),
            *summary.covariance_lines(self._vcov_kind, census),
            f"Residual standard error: {text.number(self.sigma)} on {self.df_residual:,} degrees of freedom",
        ]
        if overall["df"] > 0:
            r_squared, adjusted, statistic = (
                text.number(overall[name]) for name in ("r_squared", "adj_r_squared", "statistic")
            )
            about_zero = "" if len(self._model.constant_columns) else " (about zero: there is no intercept)"
            wald = "" if self._is_classical else " (Wald)"
            lines += [
                f"R-squared: {r_squared}, adjusted: {adjusted}{about_zero}",
                f"F statistic{wald}: {statistic} on {overall['df']:,} and {self._df_tests:,} "
                f"degrees of freedom, p-value: {text.p_value(overall['p_value'])}",
            ]
        return text.Report((*lines, *summary.row_lines(census), *summary.part_lines(self._model.design)))
