"""The linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betahat.design.inputs import read_serial
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import already_warned, warn
from betahat.estimation import sandwich
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.submodels import Submodels, linear_submodels
from betahat.models import saved, summary
from betahat.models.linear import LinearPredictorFit
from betahat.saving.codec import Codec
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

if TYPE_CHECKING:
    from betahat.models.panel import PanelFit


@public
def lm(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    lag: int | None = None,
    time: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "LinearFit | PanelFit":
    """Fit a linear model by least squares, as R's `lm` does.

    Args:
        formula: R's formula, such as "y ~ x + g"; or a matrix, whose columns are taken as they are.
        data: A pandas, polars or pyarrow table, a dict of arrays or a file's path; with a matrix, y.
        weights: A column, an expression such as "1/x", or an array. A row's variance is σ² over its weight.
        subset: The rows to use: a condition such as "year > 2000", or a mask. As in R, knots and centres are
            learned from all the rows, and levels from these.
        vcov: "classical", a heteroscedasticity-consistent "HC0" to "HC3", or Newey and West's "HAC".
        cluster: A column or an array of groups, within which errors may be correlated; or a list of them.
        lag: For "HAC", the most rows apart that errors are correlated. By default it is 4 (n / 100)^(2/9).
        time: For "HAC", a column or an array that orders the rows. By default they are taken as they come.
        contrasts: For some factors, a coding: "treatment", "sum", "helmert" or "poly".
        env: Values and functions that the formula names, besides the data's columns.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which with absorbed effects or instruments is a `PanelFit`.

    >>> bh.lm("Life.Exp ~ Murder + HS.Grad", bh.datasets.load("states")).coef
    (Intercept)    70.2971
    Murder       -0.237090
    HS.Grad      0.0438873
    """
    with progress_bar.task("lm", progress):
        model = prepare(
            formula,
            data,
            weights,
            subset,
            cluster=cluster,
            serial=read_serial(vcov, lag, time),
            contrasts=contrasts,
            env=env,
            streams=True,
            allowed=("absorbed", "instrumented"),
        )
        if model.design.terms.parts:
            from betahat.models.panel import PanelSettings

            return PanelSettings(vcov=vcov).fit(model)
        return LinearSettings(vcov).fit(model)


class LinearSettings(NamedTuple):
    vcov: str = "classical"

    def fit(self, model: Model) -> "LinearFit":
        sandwich.check_kind(self.vcov, model)
        fit = LinearFit(model, self, least_squares(model, recode=True))
        for note in fit._width_notes:
            warn(note)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(LinearPredictorFit):
    """The result of `lm`."""

    title = "Linear model"
    has_submodels = True
    _cluster_correction = "HC1"

    _solution: Solution

    @cached_property
    def predictor(self) -> LinearPredictor:
        return LinearPredictor(self._solution, self._solution)

    @property
    def submodels(self) -> Submodels:
        return linear_submodels(self.model, self._solution)

    @property
    def deviance(self) -> float:
        return self._solution.decomposition.rss if self.df_residual else 0.0

    @figure
    def _is_perfect(self) -> bool:
        size = self._solution.decomposition.magnitude[-1]
        return bool(self.df_residual and self.deviance**0.5 <= 1e-15 * size)

    def _column_means(self) -> Floats:
        if self.model.has_rows or self.model.counts.is_weighted:
            return super()._column_means()
        # The intercept's row of the triangle holds each column's sum, over the root of the number of rows.
        sums = self._solution.decomposition.triangle.factor[0, :-1]
        return np.asarray(sums / sums[0])

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        # A linear model's sum of squares is exactly quadratic.
        return self.estimates.limits(level)

    @cached_property
    def _overall(self) -> dict[str, float]:
        """R² and the F test, against the model that has only the constant."""
        constant, found = self.model.constant_columns, self._solution.decomposition
        if not (df := self.rank - len(constant)):
            return {
                "r_squared": 0.0,
                "adj_r_squared": 0.0,
                "statistic": np.nan,
                "p_value": np.nan,
                "df": np.nan,
            }
        if self.model.design.terms.intercept or not len(constant):
            explained = np.float64(found.explained(intercept=bool(len(constant))))
        else:
            explained = np.float64(found.triangle.select(constant).rss - self.deviance)
        estimates = self.estimates  # Found here, so that a warning on the covariance is not held back.
        with np.errstate(divide="ignore", invalid="ignore"), already_warned():
            total, chi_square = explained + self.deviance, explained / self.dispersion
            if estimates.is_robust:
                chi_square = np.float64(self.effects.beyond(constant)[1])
            statistic, p_value = estimates.joint_test(chi_square, df)
            return {
                "r_squared": float(explained / total),
                "adj_r_squared": float(1 - self.dispersion * (self.nobs - len(constant)) / total),
                "statistic": float(statistic),
                "p_value": float(p_value),
                "df": df,
            }

    @property
    def r_squared(self) -> float:
        return self._overall["r_squared"]

    @property
    def adj_r_squared(self) -> float:
        """R², allowing for the number of coefficients."""
        return self._overall["adj_r_squared"]

    @property
    def merits(self) -> dict[str, float]:
        return self._overall | super().merits

    @property
    def notes(self) -> list[str]:
        return self._width_notes + super().notes

    def _glance(self) -> dict[str, float]:
        overall = self._overall
        first = {
            "r_squared": overall["r_squared"],
            "adj_r_squared": overall["adj_r_squared"],
            "sigma": self.sigma,
        }
        return first | overall | self._named("loglik aic bic deviance df_residual nobs")

    def _summary(self) -> list[text.Part]:
        overall, number = self._overall, text.number
        r_squared, adjusted = number(overall["r_squared"]), number(overall["adj_r_squared"])
        lines: list[text.Part] = [
            "",
            *summary.residuals(self._residual_quartiles, self.model.counts.is_weighted),
            *summary.coefficients(self.estimates),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            *self.details,
            f"Residual standard error: {number(self.sigma)} on {self.df_residual:,} degrees of freedom",
        ]
        if not overall["df"] > 0:
            return lines
        about_zero = "" if len(self.model.constant_columns) else " (about zero: there is no intercept)"
        return [
            *lines,
            f"R-squared: {r_squared}, adjusted: {adjusted}{about_zero}",
            f"F statistic{' (Wald)' * self.estimates.is_robust}: {number(overall['statistic'])} on "
            f"{overall['df']:,} and {self.estimates.df:,} degrees of freedom, "
            f"p-value: {text.p_value(overall['p_value'])}",
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        return saved.form(
            lambda solution, vcov, known: cls(model, LinearSettings(vcov), solution, known=known),
            {"solution": ("_solution", saved.solution(model)), **saved.VCOV},
            saved.PARAMETRIC | saved.QUARTILES,
        )
