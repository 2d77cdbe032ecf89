"""Quantile regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple, NoReturn

import numpy as np

from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, probability, setting, warn
from betahat.estimation.estimates import Estimates
from betahat.estimation.fitted_rows import FittedRows
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.linear_predictor import LinearPredictor
from betahat.estimation.quantile import MAX_COLUMNS, QuantileRegression, hall_sheather, require_size
from betahat.families.family import GAUSSIAN, Family
from betahat.models import saved, summary
from betahat.models.linear import LinearPredictorFit
from betahat.saving.codec import COUNT, FLAG, NUMBER, Codec, record
from betahat.solvers.quantile.simplex import Vertex
from betahat.support import progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

_NO_ERRORS = (
    "There are no standard errors, since the fits at a tau just above and just below this one coincide in "
    "too many rows to show the response's density. Ties in the response can cause that, and so can too few "
    "rows beyond the quantile, in all or in one level of a factor."
)


@public
def rq(
    formula: Any,
    data: Any,
    *,
    tau: float = 0.5,
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "QuantileFit":
    """Fit a quantile of the response by the exact minimum of the check loss, as quantreg's `rq` does.

    Args:
        formula: As in `lm`.
        data: As in `lm`, but it must fit in memory.
        tau: The quantile, between 0 and 1.
        weights: A column, an expression or an array, which multiplies each row's loss.
        subset: As in `lm`.
        contrasts: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `tau` and `is_unique`. Its standard errors are `summary.rq`'s "nid".

    >>> fit = bh.rq("Life.Exp ~ Murder", bh.datasets.load("states"), tau=0.75)
    >>> round(fit.coef["Murder"], 3)
    -0.26
    """
    if np.ndim(tau):
        raise BetahatError(f"tau must be one number; got {tau!r}. Make a fit for each quantile.")
    settings = QuantileSettings(float(probability("tau", tau)))
    with progress_bar.task("rq", progress):
        return settings.fit(
            prepare(formula, data, weights, subset, contrasts=contrasts, env=env, most_columns=MAX_COLUMNS)
        )


@dataclass(frozen=True)
class CheckLoss(Family):
    """A linear predictor of a quantile, with no distribution assumed."""

    tau: float = 0.5

    @property
    def name(self) -> str:
        return f"quantile {self.tau}"

    @property
    def target(self) -> str:
        return f"{self.tau} quantile"

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def deviance_name(self) -> str:
        return "check loss"

    @property
    def loss_name(self) -> str:
        return f"check loss at tau = {self.tau}"

    def losses(self, y: Floats, eta: Floats) -> Floats:
        residuals = y - eta
        return residuals * (self.tau - (residuals < 0))


class QuantilePredictor(LinearPredictor):
    def leverage(self, model: Model, weights: Floats | None) -> None:
        """The fit is not linear in the response, so it has no hat matrix."""


class QuantileRows(FittedRows):
    @property
    def misses(self) -> Floats:
        """The quantile's influence function, whose local mean is about the residuals' local quantile."""
        family = self.response.family
        assert isinstance(family, CheckLoss)
        residuals, tau = self.residuals("pearson"), family.tau
        bandwidth = hall_sheather(tau, len(residuals))
        low, high = np.quantile(residuals, [tau - bandwidth, tau + bandwidth])
        # The rows on the fit share what balances the others, whichever side rounding has put them on.
        is_exact = np.abs(residuals) <= 1e-9 * (high - low)
        signs = np.where(is_exact, 0.0, tau - (residuals < 0))
        signs[is_exact] = np.clip(-signs.sum() / max(is_exact.sum(), 1), tau - 1, tau)
        return np.asarray(signs * (high - low) / (2 * bandwidth))


class _Outcome(NamedTuple):
    deviance: float
    is_unique: bool
    # The rows that the fit passes through.
    exact_rows: int


class QuantileSettings(NamedTuple):
    tau: float = 0.5

    @property
    def family(self) -> CheckLoss:
        return CheckLoss(GAUSSIAN.distribution, GAUSSIAN.link, tau=self.tau)

    def fit(self, model: Model) -> "QuantileFit":
        require_size(model)
        structure, weights = least_squares(model), model.frame.weights
        with model.solving():
            regression = QuantileRegression(model, structure)
            optimum = regression.problem.solve(self.tau)
            losses = self.family.losses(optimum.residuals, np.zeros(1))
            outcome = _Outcome(
                float(losses.sum() if weights is None else losses @ weights),
                regression.problem.is_unique(optimum),
                int(np.count_nonzero(optimum.residuals == 0)),
            )
        fit = QuantileFit(model, self, regression.solution(optimum), outcome, optimum.vertex)
        for note in fit._width_notes:
            warn(note)
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(LinearPredictorFit):
    """The result of `rq`. Its `r_squared` is Koenker and Machado's (1999) R¹, which compares check losses."""

    title = "Quantile regression"
    has_wald_tests = True
    is_least_squares = False
    _rows_class = QuantileRows

    settings: QuantileSettings
    _solution: Solution
    _outcome: _Outcome
    # Where the fits for the covariance start. A loaded fit has the covariance instead.
    _vertex: Vertex | None = None

    @cached_property
    def family_instance(self) -> Family:
        return self.settings.family

    @cached_property
    def predictor(self) -> LinearPredictor:
        return QuantilePredictor(self._solution, self._solution)

    @property
    def tau(self) -> float:
        """The quantile that was fitted."""
        return self.settings.tau

    @property
    def is_unique(self) -> bool:
        """Whether no other coefficients reach the same loss, aliased columns aside."""
        return self._outcome.is_unique

    @property
    def deviance(self) -> float:
        """The weighted sum of the check loss."""
        return self._outcome.deviance

    @figure
    def null_deviance(self) -> float:
        """The check loss with only the offset and, if the model has one, the intercept."""
        y, weights, level = self.model.response_less_offset(), self.model.frame.weights, np.zeros(1)
        if len(self.model.constant_columns):
            level = np.quantile(y, [self.tau], method="inverted_cdf", weights=weights)
        return float(self.family_instance.losses(y, level) @ self.response.full_weights)

    @property
    def dispersion(self) -> float:
        """NaN, since the model says nothing of the response's spread."""
        return np.nan

    @figure
    def loglik(self) -> float:
        """That of asymmetric Laplace errors, whose scale in a row is a constant over its weight."""
        rows, weights = self.nobs, self.model.frame.weights
        if not self.deviance:
            return np.inf
        of_weights = 0.0 if weights is None else float(np.log(weights).sum())
        return rows * (log(self.tau * (1 - self.tau)) - 1 - log(self.deviance / rows)) + of_weights

    @property
    def _parameters(self) -> float:
        return self.rank  # As in quantreg, the scale does not count.

    @property
    def merits(self) -> dict[str, float]:
        return {"df": self.rank, "aic": self.aic, "bic": self.bic}

    @figure
    def _covariance(self) -> Floats:
        """It takes two more fits, so it waits until it is needed."""
        assert self._vertex is not None
        with self.model.solving():
            return QuantileRegression(self.model, self._solution).covariance(self.tau, self._vertex)

    @cached_property
    def estimates(self) -> Estimates:
        if np.isnan(self._covariance).any():
            warn(_NO_ERRORS)
        return self._estimates_with(self._covariance, self.df_residual, is_robust=True)

    def _band(self, model: Model, level: float, new_weights: Floats | float | None) -> dict[str, Floats]:
        if new_weights is not None:
            low, high = (setting("tau", round(tau, 10)) for tau in ((1 - level) / 2, (1 + level) / 2))
            raise BetahatError(
                "A quantile regression gives no distribution for a new response, and so no prediction band. "
                f"The predictions of two fits, with {low} and {high}, make one."
            )
        return super()._band(model, level, None)

    @public
    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> NoReturn:
        """Refuse to draw responses, since one quantile does not give their distribution.

        Args:
            nsim: Not used.
            seed: Not used.

        Returns:
            Nothing: it raises `BetahatError`.

        >>> bh.rq("y ~ 1", {"y": [1, 2, 6]}).simulate()
        Traceback (most recent call last):
        betahat.errors.BetahatError: One quantile does not give a distribution, so rq cannot be simulated.
        """
        raise BetahatError("One quantile does not give a distribution, so rq cannot be simulated.")

    @property
    def details(self) -> list[str]:
        return [f"Quantile: tau = {self.tau}", "Standard errors: nid, from the density in each row"]

    @property
    def notes(self) -> list[str]:
        notes, exact = self._width_notes, self._outcome.exact_rows
        if not self.is_unique:
            notes.append("The minimum is not unique: other coefficients give the same check loss.")
        if np.isnan(self._covariance).any():
            notes.append(_NO_ERRORS)
        elif exact > 2 * self.rank + self.nobs**0.5:
            notes.append(
                f"The fit passes through {exact:,} rows, so the response has many ties. The standard errors "
                "assume a continuous response, and may be far out."
            )
        return notes

    def _glance(self) -> dict[str, float]:
        return self._named("tau null_deviance df_null loglik aic bic deviance df_residual nobs")

    def _brief(self) -> list[text.Part]:
        return [self.details[0], "", self.coef.table]

    def _summary(self) -> list[text.Part]:
        loss, null = text.number(self.deviance, 5), text.number(self.null_deviance, 5)
        quantile, *details = self.details
        return [
            quantile,
            "",
            *summary.coefficients(self.estimates),
            *summary.polynomial_coding(self.model.design),
            *summary.notes(self.notes),
            *details,
            f"Null check loss: {null} on {self.df_null:,} degrees of freedom",
            f"Check loss: {loss} on {self.df_residual:,} degrees of freedom",
            f"AIC: {text.number(self.aic, 5)}",
        ]

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def opened(tau: float, solution: Solution, outcome: _Outcome, known: Any) -> QuantileFit:
            return cls(model, QuantileSettings(probability("tau", tau)), solution, outcome, known=known)

        outcome = record(_Outcome, deviance=NUMBER, is_unique=FLAG, exact_rows=COUNT)
        return saved.form(
            opened,
            {
                "tau": NUMBER,
                "solution": ("_solution", saved.solution(model)),
                "outcome": ("_outcome", outcome),
            },
            {
                "covariance": ("_covariance", saved.SQUARE),
                "null_deviance": NUMBER,
                "loglik": NUMBER,
                **saved.QUANTILES,
            },
        )
