"""Half the mean deviance as a function of the coefficients."""

from dataclasses import dataclass

import numpy as np

from betahat import parallel
from betahat.arrays import Floats
from betahat.lazy import cached_property
from betahat.solvers.families import Family
from betahat.solvers.net.columns import Columns


@dataclass(frozen=True, eq=False)
class Loss:
    family: Family
    y: Floats
    # They sum to one.
    weights: Floats
    offset: Floats

    @cached_property
    def level(self) -> float:
        """An intercept that gives about the right mean."""
        family, average = self.family, np.array([self.weights @ self.y])
        eta = family.link.eta(
            average if family.distribution.low < 0 and family.link.name == "identity" else np.abs(average)
        )
        shifts = np.array([self.weights @ self.offset, self.offset.min(), self.offset.max()])
        if family.is_linear or not self.offset.any():
            return float(eta[0] - shifts[0])
        if family.link.name == "log":
            shifts[0] = shifts[2] + np.log(self.weights @ np.exp(self.offset - shifts[2]))
        return float(min(eta[0] - shifts, key=lambda level: self.at(np.full(len(self.y), level))[0]))

    def at(self, linear: Floats, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """The loss and each row's score, for one or several vectors X b. It is infinite where invalid."""
        family, y, weights = self.family, self.y[rows], self.weights[rows]
        eta = linear + self.offset[rows]
        mean = family.link.mean(eta)
        value = family.half_deviances(y, eta, mean) @ weights
        if family.is_constrained:
            pairs = zip(np.atleast_2d(eta), np.atleast_2d(mean.value), strict=True)
            value = np.where(
                np.reshape([family.accepts(*pair) for pair in pairs], np.shape(value)), value, np.inf
            )
        return np.where(value < np.inf, value, np.inf), family.derivatives(y, None, eta, mean).score * weights

    def curvature(self, linear: Floats) -> Floats:
        """Each row's observed information, kept above zero."""
        eta = linear + self.offset
        mean = self.family.link.mean(eta)
        expected = self.family.derivatives(self.y, self.weights, eta, mean).information
        if self.family.is_canonical:
            return expected
        observed = self.family.derivatives(self.y, self.weights, eta, mean, observed=True).information
        return np.asarray(np.maximum(observed, 1e-3 * expected))

    def with_gradient(self, columns: Columns, coefficients: Floats) -> tuple[Floats, Floats]:
        """The loss and the score of each row of `coefficients`, all from one pass over the columns."""

        def work(rows: slice) -> Floats:
            matrix = columns.matrix if columns.is_sparse else columns.matrix[:, rows]
            value, score = self.at(coefficients @ matrix, rows)
            return np.column_stack([value, score @ matrix.T])

        total = parallel.fold(work, columns.chunks, lambda total, more: total + more)
        return total[:, 0], total[:, 1:]
