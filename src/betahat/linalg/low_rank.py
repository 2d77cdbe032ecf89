"""The covariance of a model with one large factor, in space that grows only as fast as the levels.

The inverse of an `Absorbed` Gram matrix is diagonal but for a part of low rank. So is a sandwich of it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.linalg.absorbed import Absorbed
from betahat.linalg.recoding import Recoding
from betahat.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class LowRank:
    """diag(`separate`) + C'C + U M U', over the working columns. The first two are zero off the `levels`."""

    levels: Ints
    # As in `Basis`.
    shift: Floats
    separate: Floats
    # U and M.
    sides: Floats
    core: Floats
    # C: a SciPy COO array with a row for each cluster, if there are clusters.
    shared: Any = None
    recoding: Recoding | None = None

    # So that an array times this comes to `__rmatmul__`.
    __array_ufunc__ = None

    def __len__(self) -> int:
        return len(self.separate)

    def __rmatmul__(self, rows: Floats) -> Floats:
        product = rows * self.separate + rows @ self.sides @ self.core @ self.sides.T
        return np.asarray(product if self.shared is None else product + rows @ self.shared.T @ self.shared)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        whole: Floats = self.sides @ self.core @ self.sides.T
        whole.reshape(-1)[:: len(self) + 1] += self.separate
        if self.shared is not None:
            whole += (self.shared.T @ self.shared).toarray()
        return whole

    @property
    def outside_sides(self) -> Floats:
        """The diagonal, without the part of low rank."""
        shared = 0.0 if self.shared is None else (self.shared**2).sum(axis=0)
        return np.asarray(self.separate + shared)

    def diagonal(self) -> Floats:
        return np.asarray(self.outside_sides + np.vecdot(self.sides @ self.core, self.sides))

    def of_model(self) -> "LowRank":
        """That of the model's coefficients, but for any recoding: only the intercept changes."""
        sides = self.sides.copy()
        sides[0] -= self.shift @ sides
        return replace(self, sides=sides)

    def model_variances(self) -> Floats:
        uncentred = self.of_model()
        if not self.recoding:
            return uncentred.diagonal()
        sides, rest = (
            self.recoding.to_model(uncentred.sides),
            self.recoding.variances(self.separate, self.shared),
        )
        return np.asarray(rest + np.vecdot(sides @ self.core, sides))

    def working_gradients(self, gradients: Floats) -> Floats:
        """As `Basis.working_gradients`."""
        working = self.recoding.working_gradients(gradients) if self.recoding else gradients
        return working - gradients[:, :1] * self.shift

    def bordered(self) -> Absorbed:
        """Without the covariances of two levels, which no single row needs."""
        others = np.delete(np.arange(len(self)), self.levels)
        border = self.sides[others] @ self.core @ self.sides.T
        return Absorbed(self.levels, others, self.diagonal()[self.levels], border)

    def scaled(self, by: float) -> "LowRank":
        shared = None if self.shared is None else (self.shared * np.sqrt(by)).tocoo()
        return replace(self, separate=by * self.separate, core=by * self.core, shared=shared)

    def less_rounding(self, bread: "LowRank", dispersion: float) -> "LowRank":
        """As `sandwich.less_rounding`, for a sandwich that was made of this `bread`."""
        variances = bread.diagonal()
        ratios = self.diagonal()[variances > 0] / variances[variances > 0]
        amount = 1e-12 * np.fmax.reduce(ratios, initial=dispersion)
        core = self.core - amount * np.pad(bread.core, (0, len(self.core) - len(bread.core)))
        separate = self.separate - amount * bread.separate
        return replace(bread, separate=separate, sides=self.sides, core=core, shared=self.shared)

    def around(self, meat: Absorbed) -> "LowRank":
        """The sandwich with this as its bread."""
        applied = meat.times(self.sides)
        return replace(self._sandwich(applied), separate=self.separate * meat.diagonal() * self.separate)

    def around_sums(self, sums: Any) -> "LowRank":
        """The same for the meat G'G, where G is the sparse array `sums`."""
        shared = (sums * self.separate).tocoo()
        shared.eliminate_zeros()
        applied = sums.T @ (sums @ self.sides)
        return replace(self._sandwich(applied), separate=np.zeros(len(self)), shared=shared)

    def _sandwich(self, applied: Floats) -> "LowRank":
        """The part of low rank, from the meat times `sides`."""
        core = np.block(
            [[self.core @ (self.sides.T @ applied) @ self.core, self.core], [self.core, 0 * self.core]]
        )
        return replace(self, sides=np.hstack([self.sides, self.separate[:, None] * applied]), core=core)
