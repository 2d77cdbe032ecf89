"""What the fits share that give a mean by some nonlinear means, and are judged by squared error."""

from abc import abstractmethod

import numpy as np

from betahat.arrays import Floats, Ints, read_only
from betahat.data.table import Table
from betahat.lazy import cached_property, figure
from betahat.models.model import Model
from betahat.models.model_fit import ModelFit, least_squares_residuals


class CurveFit(ModelFit):
    @abstractmethod
    def _mean(self, model: Model) -> Floats:
        """The fitted curve in the rows of `model`."""

    @property
    def _y(self) -> Floats:
        return self._model.numeric_response()

    @cached_property
    def fitted(self) -> Floats:
        return read_only(self._mean(self._model))

    def _residuals(self, kind: str) -> Floats:
        return least_squares_residuals(self._y - self.fitted, self._prior_weights, kind)

    @figure
    def deviance(self) -> float:
        return float(np.sum(self._residuals("pearson") ** 2))

    def _predict(self, table: Table | None, is_link: bool) -> Floats:
        if table is None:
            return self.fitted.copy()
        model = self._on(table)
        return model.frame.scatter(self._mean(model))

    @figure
    def _r_squared(self) -> float:
        """The share of the response's weighted sum of squares about its mean that the fit explains."""
        y, weights = self._y, self._prior_weights
        total = np.sum((y - np.average(y, weights=weights)) ** 2 * (1.0 if weights is None else weights))
        return float(1 - self.deviance / total) if total else np.nan

    def _merits(self) -> dict[str, float]:
        return {"r_squared": self._r_squared}

    def _held_out(self, training: Ints, test: Ints) -> Floats:
        return self._fit(self._model.subset(training))._mean(self._model.subset(test))
