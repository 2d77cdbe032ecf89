"""Half the mean deviance as a function of the coefficients."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betahat import parallel
from betahat.arrays import Floats
from betahat.jit import Kernel, uncompiled
from betahat.lazy import cached_property
from betahat.solvers.families import Family
from betahat.solvers.net.columns import Chunk, Columns
from betahat.solvers.net.thin import thin_product

if TYPE_CHECKING:
    from betahat.solvers.net.fused import Fused

# A thread takes so many sparse values at a time, if that is worth the sum over every column that follows.
_VALUES_AT_ONCE = 200_000
_NO_TABLE = np.empty((0, 0))


class Solved(NamedTuple):
    coefficients: Floats
    loss: float


class Squares(NamedTuple):
    """Least squares, given the mean products of the columns and the response."""

    # Dense, or a CSR array.
    gram: Any
    target: Floats
    square: float

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        """The loss and the columns' scores, for one or several rows of coefficients."""
        score = self.target - thin_product(b, self.gram)
        return np.maximum(self.square - np.vecdot(b, self.target + score), 0.0) / 2, score


@dataclass(frozen=True, eq=False)
class Loss:
    family: Family
    y: Floats
    # They sum to one.
    weights: Floats
    offset: Floats

    @cached_property
    def _has_offset(self) -> bool:
        return bool(self.offset.any())

    @cached_property
    def level(self) -> float:
        """An intercept that gives about the right mean."""
        family, average = self.family, np.array([self.weights @ self.y])
        eta = family.link.eta(
            average if family.distribution.low < 0 and family.link.name == "identity" else np.abs(average)
        )
        shifts = np.array([self.weights @ self.offset, self.offset.min(), self.offset.max()])
        if family.is_linear or not self._has_offset:
            return float(eta[0] - shifts[0])
        if family.link.name == "log":
            shifts[0] = shifts[2] + np.log(self.weights @ np.exp(self.offset - shifts[2]))
        return float(min(eta[0] - shifts, key=lambda level: self.at(np.full(len(self.y), level))[0]))

    @cached_property
    def _can_fuse(self) -> bool:
        return self.family.link.name in ("identity", "log", "logit") and not self.family.is_constrained

    @cached_property
    def _deviance_form(self) -> str:
        return self.family.distribution.deviance_for(self.y).__name__

    @property
    def _fused(self) -> "Fused":
        from betahat.solvers.net.fused import fused

        return fused(self.family.name.removeprefix("quasi"), self.family.link.name, self._deviance_form)

    def at(self, linear: Floats, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """The loss and each row's score, for one or several vectors X b. It is infinite where invalid."""
        if not self._can_fuse or self.family.is_linear or linear.ndim == 1:
            return self._by_numpy(linear, rows)
        if not Kernel.is_compiling():
            return uncompiled(self._by_numpy, linear, rows)
        out, weights = np.empty((2, *linear.shape)), self.weights[rows]
        self._fused.of_predictors(np.ascontiguousarray(linear), self.y[rows], weights, self.offset[rows], out)
        value = out[0] @ weights
        return (value, out[1]) if value.sum() < np.inf else self._by_numpy(linear, rows)

    def _by_numpy(self, linear: Floats, rows: slice) -> tuple[Floats, Floats]:
        family, y, weights = self.family, self.y[rows], self.weights[rows]
        eta = linear + self.offset[rows] if self._has_offset else linear
        mean = family.link.mean(eta)
        value = family.half_deviances(y, eta, mean) @ weights
        if family.is_constrained:
            pairs = zip(np.atleast_2d(eta), np.atleast_2d(mean.value), strict=True)
            value = np.where(
                np.reshape([family.accepts(*pair) for pair in pairs], np.shape(value)), value, np.inf
            )
        return np.where(value < np.inf, value, np.inf), family.derivatives(y, None, eta, mean).score * weights

    def curvature(self, linear: Floats, rows: slice = slice(None)) -> Floats:
        eta = linear + self.offset[rows]
        return self.family.curvature(self.y[rows], eta, self.family.link.mean(eta)) * self.weights[rows]

    def with_gradient(
        self, columns: Columns, coefficients: Floats, curvatures: Floats = _NO_TABLE
    ) -> tuple[Floats, Floats]:
        """The loss and the score of each row of `coefficients`, all from one pass over the columns.

        The table `curvatures` is filled with each data row's, in a lane for each row of `coefficients`.
        """
        if columns.is_compiled and self._can_fuse:
            value, scores = self._of_sparse_rows(columns, coefficients, curvatures)
            if value.sum() < np.inf:
                return value, scores

        def work(chunk: Chunk) -> Floats:
            linear = thin_product(coefficients, chunk.matrix)
            value, score = self.at(linear, chunk.rows)
            if len(curvatures):
                curvatures[chunk.rows, : len(linear)] = self.curvature(linear, chunk.rows).T
            return np.concatenate([value[:, None], thin_product(score, chunk.transposed)], axis=1)

        total = columns.total(work)
        return total[:, 0], total[:, 1:]

    def _of_sparse_rows(
        self, columns: Columns, coefficients: Floats, curvatures: Floats
    ) -> tuple[Floats, Floats]:
        from betahat.jit.lanes import as_table, table
        from betahat.solvers.net.sparse_products import Lines

        (starts, places, values), b = Lines.of(columns.by_rows), as_table(coefficients, np.float64)

        def work(rows: slice) -> Floats:
            out: Floats = table(len(b) + 1, np.float64)
            own = self.y[rows], self.weights[rows], self.offset[rows]
            self._fused.of_sparse_rows(starts[rows.start :], places, values, *own, b, out, curvatures[rows])
            return out

        size = max(_VALUES_AT_ONCE, 10 * len(b)) * len(self.y) // (len(values) + 4 * len(self.y)) + 1
        total = parallel.fold(work, parallel.runs(len(self.y), size), operator.iadd).T[: len(coefficients)]
        return total[:, -1].copy(), total[:, :-1].copy()
