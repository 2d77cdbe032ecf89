"""Half the mean deviance as a function of the coefficients."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.families.family import Family
from betahat.solvers.net.columns import Chunk, Columns, product
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property


class Solved(NamedTuple):
    """The solutions at one or more lambdas in a row."""

    coefficients: Floats
    losses: Floats


class Squares(NamedTuple):
    """Least squares, given the mean products of the columns and the response."""

    # Dense, or a CSR array.
    gram: Any
    target: Floats
    square: float

    def at(self, b: Floats) -> tuple[Floats, Floats]:
        """The loss and the columns' scores, for one or several rows of coefficients."""
        score = self.target - product(b, self.gram)
        return np.maximum(self.square - np.vecdot(b, self.target + score), 0.0) / 2, score


@dataclass(frozen=True, eq=False)
class Loss:
    """Any family's loss, computed from the rows."""

    family: Family
    y: Floats
    # They sum to one.
    weights: Floats
    offset: Floats
    # If not, the loss is left at zero, and only the scores are found.
    has_value: bool = True

    @cached_property
    def rough(self) -> "Loss":
        """The scores alone, in single precision."""
        y, weights, offset = (values.astype(np.float32) for values in (self.y, self.weights, self.offset))
        return Loss(self.family, y, weights, offset, has_value=False)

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

    def at(
        self, linear: Floats, rows: slice = slice(None), curvatures: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The loss and each row's score, for one or several vectors X b. It is infinite where invalid.

        `curvatures`, if given, gets the rows' IRLS weights, unless the model is linear.
        """
        family, y, weights = self.family, self.y[rows], self.weights[rows]
        eta = linear + self.offset[rows] if self._has_offset else linear
        if family.is_linear:
            score: Floats = (residual := y - eta) * weights
            return np.vecdot(score, residual) / 2, score
        mean = family.link.mean(eta)
        score, information = family.derivatives(y, None, eta, mean)
        score *= weights
        if not self.has_value:
            return np.zeros(len(linear)), score
        if curvatures is not None:
            curvature = information if family.is_canonical else family.curvature(y, eta, mean)
            np.multiply(curvature, weights, out=curvatures[:, rows])
        value = family.half_deviances(y, eta, mean) @ weights
        if family.is_constrained:
            pairs = zip(np.atleast_2d(eta), np.atleast_2d(mean.value), strict=True)
            value = np.where(
                np.reshape([family.accepts(*pair) for pair in pairs], np.shape(value)), value, np.inf
            )
        return np.where(value < np.inf, value, np.inf), score

    def curvature(self, linear: Floats) -> Floats:
        eta = linear + self.offset
        return self.family.curvature(self.y, eta, self.family.link.mean(eta)) * self.weights

    def with_gradient(self, columns: Columns, coefficients: Floats) -> tuple[Floats, Floats]:
        """The loss and the score of each row of `coefficients`, all from one pass over the columns."""

        def work(chunk: Chunk) -> Floats:
            value, score = self.at(chunk.predict(coefficients), chunk.rows)
            return np.concatenate([value[:, None], chunk.products(score)], axis=1)

        total = columns.total(work)
        return total[:, 0], total[:, 1:]
