"""What the fits share whose mean depends on the data through X b."""

from dataclasses import dataclass

import numpy as np

from betahat.design.folds import left_out_shifts
from betahat.estimation.effects import AbsorbedEffects, Effects, linear_effects
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.least_squares import Solution
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.null import null_deviance
from betahat.models import summary
from betahat.models.parametric import ParametricFit
from betahat.support import text
from betahat.support.lazy import figure


@dataclass(frozen=True, eq=False, repr=False)
class TermsFit(ParametricFit):
    """A fit of X b, and of any absorbed effects, whose deviance is measured against the null model's."""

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

    def _deviance_lines(self) -> list[str]:
        """The end of a summary."""
        family, df = self.family_instance, text.degrees(self.df_residual)
        dispersion = (
            f"{text.number(self.dispersion)}, estimated" if family.estimates_dispersion else "1, fixed"
        )
        return [
            f"Dispersion: {dispersion}",
            f"Null deviance: {text.number(self.null_deviance, 5)} on {self.df_null:,} degrees of freedom",
            f"Residual deviance: {text.number(self.deviance, 5)} on {df} degrees of freedom",
            *([] if family.is_quasi else [f"AIC: {text.number(self.aic, 5)}"]),
        ]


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

    @property
    def test_deviance(self) -> float:
        """Deviances under different values of the family's parameter cannot be compared."""
        return -2 * self.loglik if self.family_instance.estimates_parameter else self.deviance

    @property
    def test_dispersion(self) -> float:
        return 1.0 if self.family_instance.estimates_parameter else self.dispersion

    @property
    def details(self) -> list[str]:
        family = self.family_instance
        how = "estimated" if family.estimates_parameter else "given"
        return [
            f"{name.capitalize()}: "
            + (
                f"infinite, {how}: the fit is the Poisson's"
                if value == float("inf")
                else f"{text.number(value)}, {how}"
            )
            for name, value in family.parameters.items()
        ] + super().details

    @property
    def notes(self) -> list[str]:
        return self.family_instance.notes + super().notes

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
        figures = self._named("null_deviance df_null loglik aic bic deviance df_residual nobs dispersion")
        return figures | self.family_instance.parameters

    def _coefficient_tables(self) -> list[text.Part]:
        return summary.coefficients(self.estimates, self._tabulated)

    def _summary(self) -> list[text.Part]:
        return [
            self._family_line(),
            "",
            *self._coefficient_tables(),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            *self.details,
            *self._deviance_lines(),
        ]
