"""Rows that a fit has used, with what it makes of each."""

from dataclasses import dataclass

import numpy as np

from betahat.design.frame import Frame
from betahat.design.model import Model
from betahat.estimation.predictor import Predictor
from betahat.estimation.response import Response
from betahat.support.arrays import Floats, read_only
from betahat.support.lazy import cached_property

RESIDUALS = ("response", "pearson", "deviance", "working")


@dataclass(frozen=True, eq=False)
class FittedRows:
    """They are in memory: all the fit's rows, or one part or a sample of streamed ones."""

    response: Response
    predictor: Predictor

    @property
    def model(self) -> Model:
        return self.response.model

    @property
    def frame(self) -> Frame:
        return self.response.model.frame

    @property
    def y(self) -> Floats:
        return self.response.y

    @property
    def weights(self) -> Floats | None:
        """The prior weights, which include a binomial row's trials."""
        return self.response.weights

    @cached_property
    def link(self) -> Floats:
        return read_only(self.predictor.fitted_link(self.model))

    @cached_property
    def means(self) -> Floats:
        family = self.response.family
        return self.link if family.is_linear else read_only(family.inverse_link(self.link))

    def _in_overlap(self, values: Floats) -> Floats:
        """A separated row is fitted exactly, so it has neither residual nor weight."""
        return np.where(np.isinf(self.link), 0.0, values)

    @cached_property
    def working_weights(self) -> Floats | None:
        if self.response.family.is_linear:
            return self.weights
        with np.errstate(all="ignore"):
            return self._in_overlap(self.response.information(self.link))

    @cached_property
    def leverage(self) -> Floats | None:
        return self.predictor.leverage(self.model, self.working_weights)

    @property
    def scores(self) -> Floats:
        """The derivative of each row's log-likelihood by its link, at dispersion one."""
        return self.residuals("working") * (1.0 if self.working_weights is None else self.working_weights)

    @property
    def misses(self) -> Floats:
        """Values on the scale of the Pearson residuals whose mean is zero wherever the model is right."""
        return self.residuals("pearson")

    def residuals(self, kind: str) -> Floats:
        response, family = self.response, self.response.family
        if kind == "pearson" and not family.is_linear:  # It needs no pass for the means.
            with np.errstate(all="ignore"):
                return self._in_overlap(response.pearson(self.link))
        residuals = response.y - self.means
        if kind == "response" or (family.is_linear and (kind == "working" or self.weights is None)):
            return residuals
        with np.errstate(all="ignore"):
            if family.is_linear:
                return self._in_overlap(response.pearson(self.link))
            mean = family.link.mean(self.link)
            if kind == "working":
                return self._in_overlap(residuals / mean.slope)
            squares = 2 * response.full_weights * family.half_deviances(response.y, self.link, mean)
            return self._in_overlap(np.copysign(np.sqrt(np.maximum(squares, 0.0)), residuals))
