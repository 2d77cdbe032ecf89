"""The generalised linear model."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat import progress as progress_bar
from betahat import text
from betahat.arrays import Floats, read_only
from betahat.data.results import DataFrame
from betahat.data.table import read_matrix
from betahat.errors import (
    BetahatError,
    SeparationWarning,
    choose,
    generator,
    listing,
    row_name,
    warn,
    whole_number,
)
from betahat.lazy import cached_property
from betahat.models import distributions, sandwich, summary
from betahat.models.estimable import broken_relations
from betahat.models.fit import PERFECT_FIT
from betahat.models.glm.estimate import Estimate, estimate, re_estimate
from betahat.models.glm.profile import profile_limits
from betahat.models.glm.response import Response, read_response
from betahat.models.glm.restricted import Restrictions
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.model import Model, prepare
from betahat.models.solve import Solution
from betahat.solvers.families import Family, read_family


def glm(
    formula: Any,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: Any = None,
    vcov: str = "classical",
    cluster: Any = None,
    contrasts: Mapping[str, str] | None = None,
    env: Mapping[str, Any] | None = None,
    start: ArrayLike | None = None,
    progress: bool = True,
) -> "GeneralizedLinearFit":
    """Fit a generalised linear model by maximum likelihood. `link` defaults to the family's canonical one.

    `start` gives a first value for each coefficient, which is seldom needed. The rest is as in `lm`.
    """
    chosen = read_family(family, link)
    with progress_bar.task("glm", progress):
        model = prepare(formula, data, weights=weights, cluster=cluster, contrasts=contrasts, env=env)
        first = None if start is None else np.nan_to_num(read_matrix(np.ravel(start), "start")[0])
        if first is not None and first.shape != (model.design.width,):
            raise BetahatError(f"start needs one number for each of: {listing(model.design.names)}.")
        return fit_glm(model, chosen, "HC0" if vcov == "classical" and cluster is not None else vcov, first)


def fit_glm(model: Model, family: Family, vcov: str, start: Floats | None = None) -> "GeneralizedLinearFit":
    model, response = read_response(model, family)
    sandwich.check_kind(vcov, model)
    return GeneralizedLinearFit(model, vcov, estimate(model, family, response, start))


class GeneralizedLinearFit(LinearPredictorFit):
    """The result of `glm`."""

    _title = "Generalised linear model"
    _estimate: Estimate

    def __init__(self, model: Model, vcov: str, estimate: Estimate) -> None:
        super().__init__(model, vcov, _estimate=estimate)
        self._warn_if_too_wide()
        if estimate.separation:
            warn(self._separation_note, SeparationWarning)
        if estimate.finite.top.on_edge:
            warn(_EDGE_NOTE)

    def _fit(self, model: Model) -> Self:
        return fit_glm(model, self._family, self._vcov_kind)  # type: ignore[return-value]

    def refit(self, y: ArrayLike) -> Self:
        trials = self._response.trials
        if trials is not None and np.shape(y) == trials.shape:
            successes = trials * np.asarray(y)
            y = np.column_stack([successes, trials - successes])
        model, response = read_response(self._model.with_response(y), self._family)
        if len(model.frame) < self.nobs:
            return self._fit(model)
        return type(self)(model, self._vcov_kind, re_estimate(self._estimate, model, response))

    @property
    def _family(self) -> Family:
        return self._estimate.likelihood.family

    @property
    def _response(self) -> Response:
        return self._estimate.likelihood.response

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
    def iterations(self) -> int:
        """The number of Newton steps taken on all the rows."""
        return self._estimate.top.iterations

    @property
    def _solution(self) -> Solution:
        return self._estimate.finite.solution

    @property
    def _structure(self) -> Solution:
        return self._estimate.structure

    @property
    def _estimates(self) -> Floats:
        return self._estimate.coefficients

    @cached_property
    def _restrictions(self) -> Restrictions:
        return Restrictions.of(self._estimate)

    # The whole fit

    @property
    def deviance(self) -> float:
        return self._estimate.finite.top.deviance

    @property
    def _estimates_dispersion(self) -> bool:
        return self._family.estimates_dispersion

    @cached_property
    def dispersion(self) -> float:
        """1 for the binomial and Poisson families; otherwise Pearson's estimate."""
        if not self._estimates_dispersion:
            return 1.0
        pearson = self._residuals("pearson")
        return float(pearson @ pearson) / self.df_residual if self.df_residual else np.nan

    @property
    def _dispersion(self) -> float:
        return self.dispersion

    @property
    def sigma(self) -> float:
        """The square root of the dispersion."""
        return float(np.sqrt(self.dispersion))

    def _warn_if_perfect(self) -> None:
        if (
            self._estimates_dispersion
            and self.df_residual
            and self.deviance <= 1e-28 * self._estimate.likelihood.signal
        ):
            warn(PERFECT_FIT)

    @cached_property
    def loglik(self) -> float:
        """NaN for a quasi family, which has no likelihood."""
        return float(self._estimate.likelihood.loglik(np.array(self.deviance)))

    @property
    def df_null(self) -> int:
        return self.nobs - len(self._model.constant_columns)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        constant, offset, response = self._model.constant_columns, self._model.frame.offset, self._response
        if len(constant) and offset is not None:
            return self._restrictions.fit(constant).deviance
        if len(constant) and (response.y == response.y[0]).all():
            return 0.0
        with np.errstate(all="ignore"):
            eta = self._family.link.eta(np.array([response.average])) if len(constant) else offset
            eta = np.zeros(1) if eta is None else eta
            return self._family.deviance(response.y, response.weights, eta, self._family.link.mean(eta))

    @property
    def _is_discrete(self) -> bool:
        return self._family.distribution.is_discrete

    def _merits(self) -> dict[str, float]:
        is_linear = (self.family, self.link) == ("gaussian", "identity")
        return super()._merits() | (self._least_squares_merits() if is_linear else {})

    def glance(self) -> DataFrame:
        names = "null_deviance df_null loglik aic bic deviance df_residual nobs dispersion"
        return self._row(**{name: getattr(self, name) for name in names.split()})

    def _profile_limits(self, level: float) -> dict[str, Floats]:
        if not self._is_classical:
            raise BetahatError('A profile interval cannot use a robust covariance. Use method="wald".')
        critical = distributions.critical_value(level, self._df_tests)
        low, high = profile_limits(self._estimate, self._std_errors, critical, self.dispersion)
        return {"conf_low": low, "conf_high": high}

    # Rows

    def _take_limits(self, model: Model, link: Floats) -> None:
        if separation := self._estimate.separation:
            limits = separation.limits(model)
            # The rows that the overlap cannot estimate have a limit only if the direction moves them.
            link[:, broken_relations(self._solution, model)[0] | (limits != 0)] = np.nan
            link[0, limits != 0] = limits[limits != 0]

    @cached_property
    def fitted(self) -> Floats:
        return read_only(self._family.inverse_link(self._training_link))

    def _in_overlap(self, values: Floats) -> Floats:
        """A separated row is fitted exactly, so it has neither residual nor weight."""
        return (
            values
            if self._estimate.separation is None
            else np.where(np.isinf(self._training_link), 0.0, values)
        )

    @cached_property
    def _working_weights(self) -> Floats:
        with np.errstate(all="ignore"):
            return self._in_overlap(self._estimate.likelihood.information(self._training_link))

    def _residuals(self, kind: str) -> Floats:
        response = self._response
        residuals = response.y - self.fitted
        if kind == "response":
            return residuals
        with np.errstate(all="ignore"):
            if kind == "pearson":
                return self._in_overlap(self._estimate.likelihood.pearson(self._training_link))
            mean = self._family.link.mean(self._training_link)
            if kind == "working":
                return self._in_overlap(residuals / mean.slope)
            squares = (
                2 * response.full_weights * self._family.half_deviances(response.y, self._training_link, mean)
            )
            return self._in_overlap(np.copysign(np.sqrt(np.maximum(squares, 0.0)), residuals))

    def residuals(self, kind: str = "deviance") -> Floats:
        """The "deviance", "pearson", "response" or "working" residuals of the rows used."""
        return super().residuals(kind)

    def _means(self, eta: Floats) -> Floats:
        mean, distribution = self._family.inverse_link(eta), self._family.distribution
        invalid = (mean < distribution.low) | (mean > distribution.high)
        if (invalid := invalid | (self._family.link.needs_positive_eta & (eta < 0))).any():
            warn(
                f"The {self.link} link gives no valid {self.family} mean in "
                f"{text.count(int(invalid.sum()), 'row')}, first {row_name(int(invalid.argmax()))}: "
                "the model does not hold that far from its data."
            )
        return mean

    def predict(self, newdata: Any = None, *, scale: str = "response") -> Floats:
        """One mean for each row of `newdata` or, with `scale="link"`, one linear predictor."""
        is_mean = choose("scale", scale, ("response", "link")) == "response"
        eta = self._predict_link(newdata)
        return self._means(eta) if is_mean else eta

    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]:
        if kind == "prediction" and self.family != "gaussian":
            raise BetahatError(
                f"A prediction band needs normal errors, which a {self.family} model has not. "
                'Use kind="confidence" for the mean, or simulate() for new responses.'
            )
        band, link = self._wald_band(model, level), self._family.link
        eta, ends = band["fit"], np.array([band["lower"], band["upper"]])
        if link.needs_positive_eta or link.name == "inverse":
            # Past zero the link turns back or has its pole, so the band stops there.
            ends = np.where(ends * eta < 0, np.copysign(0.0, eta), ends)
        fit = self._means(eta)
        with np.errstate(all="ignore"):
            std_error = band["std_error"] * np.abs(link.mean(eta).slope)
            lower, upper = np.sort([self._family.inverse_link(end) for end in ends], axis=0)
        if kind == "prediction":
            variance = std_error**2 + self.dispersion / self._new_weights(model, weights)
            margin = distributions.critical_value(level, self._df_tests) * np.sqrt(variance)
            lower, upper = fit - margin, fit + margin
        return {"fit": fit, "std_error": std_error, "lower": lower, "upper": upper}

    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> Floats:
        """Responses drawn from the fitted family, of shape (nsim, nobs); binomial ones as shares."""
        if self._family.is_quasi:
            raise BetahatError(
                f"The {self.family} family gives only a mean and a variance, so it cannot be simulated. "
                f'Fit with family="{self.family.removeprefix("quasi")}" to simulate.'
            )
        if not self.dispersion > 0:
            raise BetahatError("The fit leaves no estimate of the dispersion, so it cannot be simulated.")
        response, shape = self._response, (whole_number("nsim", nsim), self.nobs)
        precision = response.full_weights / self.dispersion if response.trials is None else response.trials
        return self._family.distribution.draw(generator(seed), self.fitted, precision, shape)

    # Reports

    @property
    def _separation_note(self) -> str:
        rest = len(self._estimate.finite.likelihood.response.y)
        infinite = self._model.design.named(np.isinf(self._estimates))
        return (
            f"{'Quasi-complete' if rest else 'Complete'} separation: {self.nobs - rest:,} of the "
            f"{self.nobs:,} rows are fitted exactly, so these coefficients are infinite: "
            f'{listing(infinite, 20)}. drop1() and confint(method="profile") still apply. '
            "To get finite ones, merge levels or drop terms."
        )

    def summary(self) -> text.Report:
        frame, success, estimated = self._model.frame, self._response.success, self._estimates_dispersion
        notes = [self._separation_note] * bool(self._estimate.separation) + [
            _EDGE_NOTE
        ] * self._estimate.finite.top.on_edge
        lines = [
            f"{self._title}: {self.formula}",
            f"Family: {self.family}, link: {self.link}" + (f"; the success is {success}" if success else ""),
            "",
            *summary.coefficient_lines(list(self.coef), self._tests(), "t" if estimated else "z"),
            *summary.note_lines(notes),
            *summary.covariance_lines(self._vcov_kind, frame),
            "Dispersion: " + (f"{text.number(self.dispersion)}, estimated" if estimated else "1, fixed"),
            f"Null deviance: {text.number(self.null_deviance, 5)} on {self.df_null:,} degrees of freedom",
            f"Residual deviance: {text.number(self.deviance, 5)} on {self.df_residual:,} degrees of freedom",
            *([] if self._family.is_quasi else [f"AIC: {text.number(self.aic, 5)}"]),
        ]
        return text.Report((*lines, *summary.row_lines(frame)))


_EDGE_NOTE = (
    "The maximum lies on the edge of what the link allows: some fitted means are at the end of their "
    "range. Standard errors and Wald tests are unreliable there."
)
