"""Quantile regression for a model: its exact coefficients, and their sandwich covariance."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from betahat.design.model import Model
from betahat.errors import DataError
from betahat.estimation.least_squares import Solution
from betahat.estimation.likelihood import WorkingRows
from betahat.linalg.block import add_all
from betahat.solvers.quantile.preprocessing import Optimum, QuantileProblem, rows_held
from betahat.solvers.quantile.simplex import Vertex
from betahat.support.arrays import Floats, Ints

MAX_COLUMNS = 1_000
# The rows of one linear program are dense, and this many numbers fill 1 GB.
MAX_HELD_NUMBERS = 125_000_000


def require_size(model: Model) -> None:
    rows, width = len(model.frame), model.design.width
    if (numbers := rows_held(rows, width) * width) > MAX_HELD_NUMBERS:
        raise DataError(
            f"With {rows:,} rows and {width:,} columns, rq would hold {numbers:,} numbers at once; the limit "
            f"is {MAX_HELD_NUMBERS:,}. Use fewer columns, or a sample of the rows."
        )


def hall_sheather(tau: float, rows: int) -> float:
    """Hall and Sheather's (1988) bandwidth for 95% intervals, halved until tau ± it is a probability."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    bandwidth: float = (normal.inv_cdf(0.975) ** 2 * 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1) / rows) ** (
        1 / 3
    )
    while bandwidth >= min(tau, 1 - tau):
        bandwidth /= 2
    return bandwidth


class OrthonormalRows:
    """A model's columns that are not aliased, in the coordinates that least squares has found."""

    def __init__(self, model: Model, structure: Solution) -> None:
        self.model, self._working = model, WorkingRows(model, structure.basis)
        # It takes coefficients of these columns to those of the working ones.
        self.root = structure.orthonormal
        self.width = self.root.shape[1]

    def take(self, rows: Ints) -> Floats:
        some = self._working
        if len(rows) < len(self.model.frame):
            some = WorkingRows(self.model.subset(rows), some.basis, keeps=False)
        return some.model.by_row(lambda run: some.block(run).dot(self.root), (self.width,))

    def dot(self, coefficients: Floats) -> Floats:
        return self._working.dot(self.root @ coefficients)

    def sums(self, amounts: Floats) -> Floats:
        return (
            self.model.total(lambda run: self._working.block(run).weighted_sums(amounts[:, run])) @ self.root
        )

    def lengths(self) -> Floats:
        form = self._working.basis.layout.quadratic_form(self.root @ self.root.T)
        return np.sqrt(np.maximum(self._working.quadratic(form), 0.0))

    def gram(self, weights: Floats) -> Floats:
        """X' diag(weights) X."""
        sums = self.model.fold(lambda run: self._working.block(run).moments(weights[run]), add_all)
        return self.root.T @ self._working.basis.layout.gram(sums) @ self.root


class QuantileRegression:
    """`structure` is any least squares solution for the model's columns and weights."""

    def __init__(self, model: Model, structure: Solution) -> None:
        self._rows, self._structure = OrthonormalRows(model, structure), structure
        y, self._weights = model.response_less_offset(), model.frame.weights
        # A response that is far from zero would lose its last digits. Unlike a mean, this keeps ties exact.
        some = np.sort(y[:: len(y) // 100 + 1])
        self._centre = some[len(some) // 2] if model.design.terms.intercept else 0.0
        weights = np.ones(len(y)) if self._weights is None else self._weights
        self.problem = QuantileProblem(self._rows, y - self._centre, weights)

    def solution(self, optimum: Optimum) -> Solution:
        working = self._rows.root @ optimum.vertex.coefficients
        working[0] += self._centre
        return replace(self._structure, working=working, coefficients=self._structure.basis.to_model(working))

    def covariance(self, tau: float, vertex: Vertex) -> Floats:
        """Hendricks and Koenker's (1992) sandwich for the working coefficients; NaN if it is singular.

        A row's density at its quantile comes from the gap between the fits at a tau on either side.
        Where those meet or cross, it counts as zero.
        """
        rows, weights, root = self._rows, self._weights, self._rows.root
        bandwidth = hall_sheather(tau, len(rows.model.frame))
        gaps = self.problem.gaps(tau - bandwidth, tau + bandwidth, vertex)
        densities = np.where(gaps > 0, 2 * bandwidth / gaps, 0.0)
        information = rows.gram(densities if weights is None else densities * weights)
        values, axes = np.linalg.eigh(information)
        if len(values) and not values[0] > 1e-13 * values[-1]:
            return np.full((len(root), len(root)), np.nan)
        bread = root @ (axes / values) @ axes.T
        meat = np.eye(rows.width) if weights is None else rows.gram(weights**2)
        return np.asarray(tau * (1 - tau) * bread @ meat @ bread.T)
