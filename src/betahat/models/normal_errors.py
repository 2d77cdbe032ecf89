"""What follows from a covariance of the coefficients, and what more from normal errors."""

import operator
from abc import abstractmethod
from typing import Any

import numpy as np

from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.table import Table
from betahat.errors import generator, whole_number
from betahat.lazy import figure
from betahat.models import distributions
from betahat.models.fit import ParametricFit
from betahat.models.model import Model
from betahat.models.model_fit import BandedFit
from betahat.solvers.exponential import Gaussian

# A leverage this close to 1 is 1, given the ten digits that a solution is sure to have.
FULL_LEVERAGE = 1 - 1e-9


class WaldFit(BandedFit, ParametricFit):
    @property
    def _dispersion(self) -> float:
        return self.sigma**2

    @abstractmethod
    def _with_std_error(self, model: Model) -> Floats:
        """The fit in the rows of `model`, on the scale where bands are symmetric, over its standard error."""

    def _wald_band(
        self, model: Model, level: float, extra_variance: Floats | float = 0.0
    ) -> dict[str, Floats]:
        critical = distributions.critical_value(level, self._df_tests)
        centre, std_error = self._with_std_error(model)
        margin = critical * np.sqrt(std_error * std_error + extra_variance)
        return {"fit": centre, "std_error": std_error, "lower": centre - margin, "upper": centre + margin}

    @abstractmethod
    def _average(self, table: Table) -> tuple[float, Floats]:
        """The mean of the predictions for a table, and its gradient by the working coefficients."""

    @property
    @abstractmethod
    def _working_vcov(self) -> Floats: ...

    def _influence_of(self, leverage: Floats) -> dict[str, Floats]:
        deviance, coefficients = self._residuals("deviance"), self.nobs - self.df_residual
        with np.errstate(divide="ignore", invalid="ignore"):
            slack = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
            without_row = self.deviance - np.nan_to_num(deviance * deviance / slack)
            return {
                "hat": leverage.copy(),
                "sigma": np.sqrt(np.maximum(without_row, 0.0) / (self.df_residual - 1 or np.nan)),
                "cooksd": (self._residuals("pearson") / slack) ** 2
                * leverage
                / (self._dispersion * coefficients),
                "std_resid": deviance / np.sqrt(self._dispersion * slack),
            }


class NormalErrors(WaldFit):
    @figure
    def loglik(self) -> float:
        def sums(part: Model) -> Floats:
            weights = part.frame.weights
            assert weights is not None
            return np.array(Gaussian().loglik_sums(weights, weights, weights))

        found: Floats = np.array([0.0, self.nobs])
        if self._census.is_weighted:
            found = self._model.over(sums, operator.add, predictors=False)
        with np.errstate(divide="ignore"):
            return float(Gaussian().loglik(np.array(self.deviance), *found))

    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]:
        if kind == "confidence":
            return self._wald_band(model, level)
        return self._wald_band(model, level, self._dispersion / self._new_weights(model, weights))

    @public
    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> Floats:
        weights = self._prior_weights
        spread = self.sigma if weights is None else self.sigma / np.sqrt(weights)
        return self.fitted + spread * generator(seed).standard_normal(
            (whole_number("nsim", nsim), len(self._frame))
        )
