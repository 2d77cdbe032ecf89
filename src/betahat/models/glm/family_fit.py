"""What the fits share whose response belongs to a family: residuals, bands, likelihood and simulation."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat import text
from betahat.arrays import Floats, read_only
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.design.variations import only_columns
from betahat.errors import (
    BetahatError,
    generator,
    warn,
    whole_number,
)
from betahat.lazy import cached_property, figure
from betahat.models import distributions, summary
from betahat.models.fit import PERFECT_FIT
from betahat.models.glm.estimate import estimate
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.response import Response
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.model import Model
from betahat.solvers.families import Family
from betahat.solvers.links import Mean


class FamilyFit(LinearPredictorFit):
    _family: Family
    _whole_likelihood: Likelihood

    def __init__(self, likelihood: Likelihood, vcov: str, **parts: object) -> None:
        super().__init__(
            likelihood.model, vcov, _family=likelihood.family, _whole_likelihood=likelihood, **parts
        )

    @cached_property
    def _likelihood(self) -> Likelihood:
        self._model.require_rows()
        return self._whole_likelihood.on(self._model)

    @figure
    def _success(self) -> str:
        return self._response.success

    @property
    def _response(self) -> Response:
        return self._likelihood.response

    @property
    def _y(self) -> Floats:
        return self._response.y

    @property
    def _prior_weights(self) -> Floats | None:
        return self._response.weights

    @property
    def family(self) -> str:
        return self._family.name

    @property
    def link(self) -> str:
        return self._family.link.name

    @property
    def _estimates_dispersion(self) -> bool:
        return self._family.estimates_dispersion

    @figure
    def dispersion(self) -> float:
        """1 for the binomial and Poisson families; otherwise Pearson's estimate."""
        if not self._estimates_dispersion:
            return 1.0
        squares = self._total(lambda own: float(np.sum(own._residuals("pearson") ** 2)))
        return float(squares / self.df_residual) if self.df_residual else np.nan

    @property
    def _dispersion(self) -> float:
        return self.dispersion

    @property
    def sigma(self) -> float:
        """The square root of the dispersion."""
        return float(np.sqrt(self.dispersion))

    @figure
    def _is_perfect(self) -> bool:
        return bool(
            self._estimates_dispersion
            and self.df_residual
            and self.deviance <= 1e-28 * self._likelihood.signal
        )

    def _warn_if_perfect(self) -> None:
        if self._is_perfect:
            warn(PERFECT_FIT)

    @figure
    def loglik(self) -> float:
        """NaN for a quasi family, which has no likelihood."""
        return float(self._likelihood.loglik(np.array(self.deviance)))

    @property
    def df_null(self) -> int:
        return self.nobs - len(self._model.constant_columns)

    @figure
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        model, response, family = self._model, self._response, self._family
        constant = model.constant_columns
        if len(constant) and model.design.terms.offsets:
            return estimate(
                response.on(model.with_design(only_columns(model.design, constant)))
            ).finite.top.deviance
        if len(constant) and response.totals.low == response.totals.high:
            return 0.0

        def deviance(own: Response) -> float:
            eta = level if (offset := own.model.frame.offset) is None else offset
            return family.deviance(own.y, own.weights, eta, family.link.mean(eta))

        with np.errstate(all="ignore"):
            level = family.link.eta(np.array([response.average])) if len(constant) else np.zeros(1)
            return float(response.over(deviance, operator.add))

    @property
    def _is_discrete(self) -> bool:
        return self._family.distribution.is_discrete

    @property
    def _response_range(self) -> tuple[float, float]:
        return self._family.distribution.low, self._family.distribution.high

    def _merits(self) -> dict[str, float]:
        return super()._merits() | (self._least_squares_merits() if self._family.is_linear else {})

    @cached_property
    def fitted(self) -> Floats:
        return read_only(self._family.inverse_link(self._training_link))

    def _in_overlap(self, values: Floats) -> Floats:
        """A separated row is fitted exactly, so it has neither residual nor weight."""
        return np.where(np.isinf(self._training_link), 0.0, values)

    @cached_property
    def _working_weights(self) -> Floats:
        with np.errstate(all="ignore"):
            return self._in_overlap(self._likelihood.information(self._training_link))

    def _residuals(self, kind: str) -> Floats:
        response = self._response
        residuals = response.y - self.fitted
        if kind == "response":
            return residuals
        with np.errstate(all="ignore"):
            if kind == "pearson":
                return self._in_overlap(self._likelihood.pearson(self._training_link))
            mean = self._family.link.mean(self._training_link)
            if kind == "working":
                return self._in_overlap(residuals / mean.slope)
            squares = (
                2 * response.full_weights * self._family.half_deviances(response.y, self._training_link, mean)
            )
            return self._in_overlap(np.copysign(np.sqrt(np.maximum(squares, 0.0)), residuals))

    @public
    def residuals(self, kind: str = "deviance") -> Floats:
        """The "deviance", "pearson", "response" or "working" residuals of the rows used."""
        return super().residuals(kind)

    def _mean_and_slope(self, eta: Floats) -> tuple[Floats, Floats]:
        return self._family.link.mean(eta)[:2]

    def _variance_function(self, means: Floats) -> Floats:
        return self._family.distribution.variance(Mean(means, means))

    def _means(self, eta: Floats) -> Floats:
        return self._family.checked_means(eta)

    def _limits_of_mean(self, eta: Floats, ends: Floats) -> Floats:
        """The lower and upper limits on the response scale, from the two ends of a band around `eta`."""
        if self._family.link.needs_positive_eta or self.link == "inverse":
            # Past zero the link turns back or has its pole, so the band stops there.
            ends = np.where(ends * eta < 0, np.copysign(0.0, eta), ends)
        return np.sort([self._family.inverse_link(end) for end in ends], axis=0)

    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]:
        if kind == "prediction" and self.family != "gaussian":
            raise BetahatError(
                f"A prediction band needs normal errors, which a {self.family} model has not. "
                'Use kind="confidence" for the mean, or simulate() for new responses.'
            )
        band, link = self._wald_band(model, level), self._family.link
        eta, ends = band["fit"], np.array([band["lower"], band["upper"]])
        fit = self._means(eta)
        with np.errstate(all="ignore"):
            std_error = band["std_error"] * np.abs(link.mean(eta).slope)
            lower, upper = self._limits_of_mean(eta, ends)
        if kind == "prediction":
            variance = std_error**2 + self.dispersion / self._new_weights(model, weights)
            margin = distributions.critical_value(level, self._df_tests) * np.sqrt(variance)
            lower, upper = fit - margin, fit + margin
        return {"fit": fit, "std_error": std_error, "lower": lower, "upper": upper}

    @public
    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> Floats:
        """Responses drawn from the fitted family, of shape (nsim, nobs); binomial ones as shares."""
        if self._family.is_quasi:
            raise BetahatError(
                f"The {self.family} family gives only a mean and a variance, so it cannot be simulated. "
                f'Fit with family="{self.family.removeprefix("quasi")}" to simulate.'
            )
        if not self.dispersion > 0:
            raise BetahatError("The fit leaves no estimate of the dispersion, so it cannot be simulated.")
        response, shape = self._response, (whole_number("nsim", nsim), len(self._frame))
        precision = response.full_weights / self.dispersion if response.trials is None else response.trials
        return self._family.distribution.draw(generator(seed), self.fitted, precision, shape)

    def _with_response(self, y: ArrayLike) -> Model:
        """Shares of successes, as `simulate` gives them, keep the numbers of trials."""
        trials = self._response.trials
        if trials is not None and np.shape(y) == trials.shape:
            self._frame.require_same_order("y", y)
            successes = trials * np.asarray(y)
            y = np.column_stack([successes, trials - successes])
        return self._model.with_response(y)

    def _glance(self, *more: str) -> DataFrame:
        names = [
            "null_deviance",
            "df_null",
            "loglik",
            "aic",
            "bic",
            "deviance",
            "df_residual",
            "nobs",
            "dispersion",
        ]
        return self._row(**{name: getattr(self, name) for name in (*more, *names)})

    def _summary(self, notes: Sequence[str]) -> text.Report:
        census, success, estimated = self._census, self._success, self._estimates_dispersion
        df = f"{self.df_residual:,}" if isinstance(self.df_residual, int) else f"{self.df_residual:,.2f}"
        lines = [
            f"{self._title}: {self.formula}",
            f"Family: {self.family}, link: {self.link}" + (f"; the success is {success}" if success else ""),
            "",
            *summary.coefficient_lines(list(self.coef), self._tests(), "t" if estimated else "z"),
            *summary.note_lines([*notes, *self._variance_notes]),
            *summary.covariance_lines(self._vcov_kind, census),
            "Dispersion: " + (f"{text.number(self.dispersion)}, estimated" if estimated else "1, fixed"),
            f"Null deviance: {text.number(self.null_deviance, 5)} on {self.df_null:,} degrees of freedom",
            f"Residual deviance: {text.number(self.deviance, 5)} on {df} degrees of freedom",
            *([] if self._family.is_quasi else [f"AIC: {text.number(self.aic, 5)}"]),
        ]
        return text.Report((*lines, *summary.row_lines(census)))
