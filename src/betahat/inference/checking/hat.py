"""A fit's hat matrix H = X C X', applied without being formed.

X holds the link's derivatives by the working coefficients, times the roots of the working weights, and C is
their unscaled covariance. The Pearson residuals' covariance is the dispersion times I - H: exactly for least
squares, to first order for other fits, and on average over its prior for a fit with a penalty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError
from betahat.estimation.likelihood import WorkingRows
from betahat.inference.requirements import has_coefficients, has_linear_predictor, has_random_effects
from betahat.linalg.block import Block, Layout, add_all
from betahat.models.fit import require_fit
from betahat.models.parametric import ParametricFit
from betahat.models.registry import noun_for
from betahat.support.arrays import Floats, Ints

# Wider blocks that have factors or splines are multiplied as sparse arrays.
_MOST_DENSE_COLUMNS = 100


class Outcome(NamedTuple):
    """Of a test on the residuals."""

    statistic: float
    df: float
    p_value: float


def require_leverage(given: object, caller: str) -> ParametricFit:
    fit = require_fit(given, caller)
    if has_random_effects(fit):
        raise BetahatError(
            f"{caller} assumes independent rows, which a mixed model does not have. "
            "Use plot.diagnostics, or validate on other rows. plot.ranef shows the groups that stand out."
        )
    if fit.model.design.terms.absorbed and not fit.model.design.terms.instrumented:
        raise BetahatError(
            f"{caller} needs leverages, and a model with absorbed effects has no hat matrix. "
            "Write the groups as a term, as in + factor(firm), or use plot.diagnostics."
        )
    if not has_coefficients(fit) or fit.rows.leverage is None:
        lacking = "hat matrix" if has_coefficients(fit) else "coefficients"
        raise BetahatError(
            f"{caller} works from the coefficients and the hat matrix of a least-squares step, and "
            f"{noun_for(fit)} has no {lacking}. Use plot.diagnostics, or validate on other rows."
        )
    return fit


def require_residuals(fit: ParametricFit, caller: str) -> None:
    if fit.df_residual < 2 or fit.estimates.is_perfect or not fit.deviance > 0:
        raise BetahatError(
            f"{caller} needs residuals that vary, and at least two degrees of freedom for them."
        )


class Hat:
    def __init__(self, fit: ParametricFit, *, keeps_rows: bool = True) -> None:
        self._fit, self._model, weights = fit, fit.rows.model, fit.rows.working_weights
        self.rows = len(self._model.frame)
        self.covariance = fit.predictor.unscaled_covariance
        # The other columns are aliased, or hold the response.
        self.used = self.covariance.diagonal() > 0
        self.root_weights = np.ones(self.rows) if weights is None else np.sqrt(weights)
        self._columns: WorkingRows | Floats
        if has_linear_predictor(fit):
            self._columns = WorkingRows(self._model, fit.predictor.solution.basis, keeps=keeps_rows)
            self.layout = self._columns.basis.layout
        else:  # All at once, as a user's function may need.
            with np.errstate(all="ignore"):
                ones, every = np.ones(self.rows), np.arange(self.rows)
                self._columns = fit.predictor.gradient(self._model, ones, every, self.rows).T
            self.layout = Layout(len(self.used), np.arange(len(self.used)), ())

    @property
    def is_projection(self) -> bool:
        """Whether no penalty shrinks the fit."""
        return bool(abs(np.sum(np.asarray(self._fit.rows.leverage)) - self.used.sum()) < 1e-4)

    def block(self, rows: slice | Ints) -> Block:
        """One of the model's chunks of X, or any of its rows, before their weights."""
        if not isinstance(columns := self._columns, WorkingRows):
            return Block(self.layout, columns[:, rows].copy(), ())
        if isinstance(rows, slice):
            return columns.block(rows)
        return columns.basis.convert(self._model.subset(rows).block(slice(0, len(rows))))

    def matrix(self, rows: Ints) -> Any:
        """Rows of X, as a dense or a sparse array."""
        block, roots = self.block(rows), self.root_weights[rows, None]
        if block.cells and self.layout.width > _MOST_DENSE_COLUMNS:
            return (block.tosparse().T * roots).tocsr()
        return block.toarray().T * roots

    def totals(self, work: Callable[[slice], list[Floats]]) -> list[Floats]:
        return self._model.fold(work, add_all)

    def residuals(self, vectors: Floats) -> Floats:
        """I - H times each row of `vectors`."""
        model, roots = self._model, self.root_weights
        sums = model.total(lambda run: self.block(run).weighted_sums(vectors[:, run] * roots[run]))
        slopes = self.covariance @ sums.T
        return model.by_row(
            lambda run: vectors[:, run] - self.block(run).dot(slopes) * roots[run], (len(vectors),)
        )
