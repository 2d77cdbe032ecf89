"""A fitted curve, and its tangent plane."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from betahat.data.table import Table
from betahat.design.expressions.plan import Plan
from betahat.design.model import Model
from betahat.errors import BetahatError, row_name, warn
from betahat.estimation.predictor import ParametricPredictor
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.linalg.low_rank import LowRank
from betahat.models.nls.binding import Binding
from betahat.solvers.trust_region import column_norms
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class CurvePredictor(ParametricPredictor):
    """Its working coefficients are those in which the weighted Jacobian is orthonormal."""

    binding: Binding
    parameters: Floats
    jacobian: Floats
    # The name of a user's function that looked across the fit's rows, if one did.
    across_rows: str

    @cached_property
    def _root(self) -> Floats:
        return invert_upper(r_factor(self.jacobian))

    @property
    def coefficients(self) -> Floats:
        return self.parameters

    @property
    def unscaled_covariance(self) -> Floats:
        return np.eye(len(self.parameters))

    @property
    def unscaled_std_errors(self) -> Floats:
        return column_norms(self._root.T)  # Their squares could overflow.

    def to_model(self, working: Floats) -> Floats:
        return self._root @ working

    def plans(self, model: Model) -> Iterable[Plan]:
        return self.binding.plans

    def on(self, model: Model, table: Table) -> Model:
        new = self.binding.on(model, table)
        # In the fit's own rows or in the new ones, a function that looks at other rows gives itself away.
        if function := self.across_rows or self.binding.looking_across_rows(new, self.parameters):
            raise BetahatError(
                f"What {function} gives for a row depends on the other rows, "
                "so the model cannot be used on new data."
            )
        return new

    def link(self, model: Model) -> Floats:
        with np.errstate(all="ignore"):
            means = self.binding.rows(model).mean(self.parameters)
        if (faulty := ~np.isfinite(means)).any():
            row = row_name(model.frame.position(int(faulty.argmax())))
            warn(f"The model is infinite or undefined in {row}, so the result there is NaN.")
        return np.where(faulty, np.nan, means)

    def _derivatives(self, model: Model) -> Floats:
        rows = self.binding.rows(model)
        with np.errstate(all="ignore"):
            runs = parallel.each(lambda run: rows.value_and_gradient(self.parameters, run)[:-1], rows.chunks)
            return self._root.T @ np.hstack(runs)

    def variance(self, model: Model, covariance: Floats | LowRank) -> Floats:
        derivatives = self._derivatives(model)
        with np.errstate(all="ignore"):
            return np.asarray(np.einsum("ji,ji->i", np.asarray(covariance) @ derivatives, derivatives))

    def outer_products(self, model: Model, amounts: Floats) -> Floats:
        # A user's function may need all the rows at once.
        each = self._derivatives(model) * amounts
        return each @ each.T

    def gradient(self, model: Model, amounts: Floats, groups: Ints, count: int) -> Floats:
        return np.transpose([np.bincount(groups, amounts * row, count) for row in self._derivatives(model)])
