"""A fit's hat matrix H = X C X', applied without being formed.

X holds the link's derivatives by the working coefficients, times the roots of the working weights, and C is
their unscaled covariance. The Pearson residuals' covariance is the dispersion times I - H: exactly for least
squares, to first order for other fits, and on average over its prior for a fit with a penalty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.inference.requirements import has_coefficients, has_linear_predictor, has_random_effects
from betahat.linalg.block import Block, Layout, add_all
from betahat.models.fit import require_fit
from betahat.models.parametric import ParametricFit
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property

# Wider blocks that have factors or splines are multiplied as sparse arrays.
_MOST_DENSE_COLUMNS = 100


def require_leverage(given: object, caller: str) -> ParametricFit:
    fit = require_fit(given, caller)
    if has_random_effects(fit):
        raise BetahatError(
            f"{caller} assumes independent rows, which a mixed model does not have. "
            "Use plot.diagnostics, or validate on other rows. plot.ranef shows the groups that stand out."
        )
    if not has_coefficients(fit) or fit.rows.leverage is None:
        lacking = "hat matrix" if has_coefficients(fit) else "coefficients"
        raise BetahatError(
            f"{caller} works from the coefficients and the hat matrix of a least-squares step, and this fit "
            f"({fit.title}) has no {lacking}. Use plot.diagnostics, or validate on other rows."
        )
    return fit


def require_residuals(fit: ParametricFit, caller: str) -> None:
    if fit.df_residual < 2 or fit.estimates.is_perfect or not fit.deviance > 0:
        raise BetahatError(
            f"{caller} needs residuals that vary, and at least two degrees of freedom for them."
        )


class Hat:
    def __init__(self, fit: ParametricFit) -> None:
        self._fit, self._model, weights = fit, fit.rows.model, fit.rows.working_weights
        self.rows = len(self._model.frame)
        self.covariance = fit.predictor.unscaled_covariance
        # The other columns are aliased, or hold the response.
        self.used = self.covariance.diagonal() > 0
        self.root_weights = np.ones(self.rows) if weights is None else np.sqrt(weights)

    @property
    def is_projection(self) -> bool:
        """Whether no penalty shrinks the fit."""
        return bool(abs(np.sum(np.asarray(self._fit.rows.leverage)) - self.used.sum()) < 1e-4)

    @cached_property
    def _derivatives(self) -> Floats:
        """All at once, as a user's function may need."""
        every = np.arange(self.rows)
        return self._fit.predictor.gradient(self._model, np.ones(self.rows), every, self.rows).T

    def block(self, rows: slice | Ints) -> Block:
        """Rows of X, before their weights."""
        if not has_linear_predictor(fit := self._fit):
            width = len(self._derivatives)
            return Block(Layout(width, np.arange(width), ()), self._derivatives[:, rows].copy(), ())
        model, run = self._model, rows
        if not isinstance(run, slice):
            model, run = model.subset(run), slice(0, len(run))
        return fit.predictor.solution.basis.convert(model.block(run))

    def matrix(self, rows: Ints) -> Any:
        """Rows of X, as a dense or a sparse array."""
        block, roots = self.block(rows), self.root_weights[rows, None]
        if block.cells and block.layout.width > _MOST_DENSE_COLUMNS:
            return (block.tosparse().T * roots).tocsr()
        return block.toarray().T * roots

    def totals(self, work: Callable[[slice], list[Floats]]) -> list[Floats]:
        with np.errstate(all="ignore"):
            self.block(slice(0, 1))  # So that the threads find any derivatives ready.
            return parallel.fold(work, self._model.encoder.chunks(self.rows), add_all)

    def residuals(self, vectors: Floats) -> Floats:
        """I - H times each row of `vectors`."""
        weighted, left = vectors * self.root_weights, vectors.copy()
        (sums,) = self.totals(lambda run: [self.block(run).weighted_sums(weighted[:, run])])
        coefficients = self.covariance @ sums.T

        def subtract(run: slice) -> list[Floats]:
            left[:, run] -= self.block(run).dot(coefficients) * self.root_weights[run]
            return []

        self.totals(subtract)
        return left
