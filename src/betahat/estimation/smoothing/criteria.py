"""REML and GCV as functions of the log smoothing parameters, for a deviance that is quadratic.

Each is a function of a *misfit* plus one of a *complexity*. With G = X'WX and diagonal penalties S, let
C = (G + S)⁻¹. Then

    REML    misfit: deviance + b'Sb    complexity: log|G + S| - log|S|₊    (Wood, 2011)
    GCV     misfit: deviance           complexity: tr(CG), the edf         (Craven and Wahba, 1979)

In REML, W is the observed information. In GCV's edf it is the expected, as in the edf that is reported.

REML is scaled as -2 log likelihood, and GCV as n log GCV. With a known dispersion, GCV is Mallows's Cp.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from betahat.linalg.factorize import invert_upper
from betahat.support.arrays import Floats, Ints


class Quadratic(NamedTuple):
    """A deviance whose gradient is 2 (gram b - target)."""

    gram: Floats
    target: Floats
    deviance: Callable[[Floats], float]
    # IRLS weights change with b. To first order, that adds tilt @ (b - centre) to the complexity.
    centre: Floats
    tilt: Floats
    # The expected information, if the criterion needs it and it is not `gram`.
    expected: Floats | None = None


class Solved(NamedTuple):
    """The penalised fit at some smoothing parameters."""

    log_lams: Floats
    # Each free penalty times its lambda, and the sum of all penalties.
    weights: Floats
    ridge: Floats
    # An upper triangle, which times its own transpose is C.
    root: Floats
    covariance: Floats
    coefficients: Floats
    misfit: float = np.nan
    complexity: float = np.nan
    value: float = np.inf


class Slopes(NamedTuple):
    """By the log smoothing parameters."""

    gradient: Floats
    hessian: Floats


class Line(NamedTuple):
    """What changes as one penalty is multiplied by each of several `factors`: a low-rank update of C."""

    support: Ints
    factors: Floats
    # factor × direction: how much |G + S| grows, and the weight with which C loses the direction's square.
    growth: Floats
    losses: Floats
    directions: Floats
    # The coefficients' share in each direction.
    shares: Floats


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    name: ClassVar[str]

    quadratic: Quadratic
    # Those whose lambdas are sought, as penalty × coefficient, and the sum of the others.
    penalties: Floats
    fixed: Floats
    rows: int
    # With an unknown dispersion, the misfit enters as size × log(misfit + rounding). Otherwise it is zero.
    size: float
    rounding: float

    @abstractmethod
    def _measures(self, solved: Solved) -> tuple[float, float]:
        """The misfit and the complexity."""

    @abstractmethod
    def _slopes(self, solved: Solved, pulls: Floats, moves: Floats) -> tuple[Slopes, Slopes]:
        """Theirs. Each penalty `pulls` on the coefficients, and its log lambda `moves` them."""

    @abstractmethod
    def _changes(self, solved: Solved, place: int, line: Line) -> tuple[Floats, Floats]:
        """Theirs, along a line."""

    @abstractmethod
    def _of_complexity(self, complexity: Any) -> tuple[Any, Any, Any]:
        """Its share of the criterion, with two derivatives."""

    @abstractmethod
    def sensitivity(self, solved: Solved) -> Floats:
        """The matrix A such that a change dG changes the complexity by tr(A dG)."""

    def _of_misfit(self, misfit: Any) -> tuple[Any, Any, Any]:
        if not self.size:
            return misfit, 1.0, 0.0
        misfit = misfit + self.rounding
        return self.size * np.log(misfit), self.size / misfit, -self.size / misfit / misfit

    def at(self, log_lams: Floats) -> Solved:
        """Its value is infinite if the penalties are too weak to determine the fit."""
        quadratic, weights = self.quadratic, np.exp(log_lams)[:, None] * self.penalties
        ridge = weights.sum(axis=0) + self.fixed
        try:
            root = _inverse_root(quadratic.gram, ridge)
            coefficients = root @ (quadratic.target @ root)
            solved = Solved(log_lams, weights, ridge, root, root @ root.T, coefficients)
            misfit, complexity = self._measures(solved)
        except np.linalg.LinAlgError:
            return Solved(log_lams, weights, ridge, quadratic.gram, quadratic.gram, quadratic.centre)
        complexity += float(quadratic.tilt @ (coefficients - quadratic.centre))
        value = float(self._of_misfit(misfit)[0] + self._of_complexity(complexity)[0])
        return Solved(*solved[:6], misfit, complexity, value if np.isfinite(value) else np.inf)

    def slopes(self, solved: Solved) -> Slopes:
        pulls = solved.weights * solved.coefficients
        moves = -pulls @ solved.covariance
        misfit, complexity = self._slopes(solved, pulls, moves)
        if (tilt := self.quadratic.tilt).any():
            more = _of_linear(solved, moves, tilt)
            complexity = Slopes(complexity.gradient + more.gradient, complexity.hessian + more.hessian)
        _, a, a2 = self._of_misfit(solved.misfit)
        _, b, b2 = self._of_complexity(solved.complexity)
        return Slopes(
            a * misfit.gradient + b * complexity.gradient,
            a * misfit.hessian
            + b * complexity.hessian
            + a2 * misfit.gradient * misfit.gradient[:, None]
            + b2 * complexity.gradient * complexity.gradient[:, None],
        )

    def along(self, solved: Solved, place: int, log_lams: Floats) -> Floats:
        """The values as one log lambda runs through `log_lams`, from one eigendecomposition of its block."""
        line = self._line(solved, place, np.exp(log_lams - solved.log_lams[place])[:, None])
        misfit, complexity = self._changes(solved, place, line)
        complexity -= line.losses @ (line.shares * (self.quadratic.tilt @ line.directions))
        values = (
            self._of_misfit(solved.misfit + misfit)[0]
            + self._of_complexity(solved.complexity + complexity)[0]
        )
        return np.where(np.isfinite(values), values, np.inf)

    def _line(self, solved: Solved, place: int, factors: Floats) -> Line:
        support = np.flatnonzero(self.penalties[place])
        roots = np.sqrt(solved.weights[place, support])
        columns = solved.covariance[:, support] * roots
        held, axes = np.linalg.eigh(columns[support] * roots[:, None])
        held = held.clip(0.0, 1.0)
        growth = 1 - held + factors * held
        shares = (roots * solved.coefficients[support]) @ axes
        return Line(support, factors, growth, (factors - 1) / growth, columns @ axes, shares)


def _inverse_root(gram: Floats, ridge: Floats) -> Floats:
    return invert_upper(np.linalg.cholesky(gram + np.diag(ridge)).T)


def _of_linear(solved: Solved, moves: Floats, vector: Floats) -> Slopes:
    """The slopes of vector @ coefficients."""
    gradient, half = moves @ vector, (solved.weights * (solved.covariance @ vector)) @ moves.T
    return Slopes(gradient, np.diag(gradient) - half - half.T)


class REML(Criterion):
    name = "reml"

    def _measures(self, solved: Solved) -> tuple[float, float]:
        ridge, b = solved.ridge, solved.coefficients
        complexity = -np.log(solved.root.diagonal() ** 2 * np.where(ridge > 0, ridge, 1.0)).sum()
        return self.quadratic.deviance(b) + float(ridge @ (b * b)), float(complexity)

    def _slopes(self, solved: Solved, pulls: Floats, moves: Floats) -> tuple[Slopes, Slopes]:
        weights, covariance = solved.weights, solved.covariance
        penalty, shares = pulls @ solved.coefficients, weights / np.where(solved.ridge > 0, solved.ridge, 1.0)
        traces = weights @ covariance.diagonal() - shares.sum(axis=1)
        return (
            Slopes(penalty, np.diag(penalty) + 2 * pulls @ moves.T),
            Slopes(
                traces, np.diag(traces) - weights @ (covariance * covariance) @ weights.T + shares @ shares.T
            ),
        )

    def _changes(self, solved: Solved, place: int, line: Line) -> tuple[Floats, Floats]:
        shares = solved.weights[place, line.support] / solved.ridge[line.support]
        return line.losses @ line.shares**2, np.log(line.growth / (1 - shares + line.factors * shares)).sum(
            axis=1
        )

    def _of_complexity(self, complexity: Any) -> tuple[Any, Any, Any]:
        return complexity, 1.0, 0.0

    def sensitivity(self, solved: Solved) -> Floats:
        return solved.covariance


class GCV(Criterion):
    name = "gcv"

    def _for_edf(self, solved: Solved) -> tuple[Floats, Floats]:
        """G and C, by the expected information."""
        if (expected := self.quadratic.expected) is None:
            return self.quadratic.gram, solved.covariance
        root = _inverse_root(expected, solved.ridge)
        return expected, root @ root.T

    def _measures(self, solved: Solved) -> tuple[float, float]:
        edf = len(solved.ridge) - solved.ridge @ self._for_edf(solved)[1].diagonal()
        return self.quadratic.deviance(solved.coefficients), float(edf)

    def _slopes(self, solved: Solved, pulls: Floats, moves: Floats) -> tuple[Slopes, Slopes]:
        weights, (gram, covariance) = solved.weights, self._for_edf(solved)
        first = _of_linear(solved, moves, -2 * solved.ridge * solved.coefficients)
        sandwich = covariance @ gram @ covariance
        traces = -weights @ sandwich.diagonal()
        return (
            Slopes(first.gradient, first.hessian + 2 * moves @ self.quadratic.gram @ moves.T),
            Slopes(traces, np.diag(traces) + 2 * weights @ (covariance * sandwich) @ weights.T),
        )

    def _changes(self, solved: Solved, place: int, line: Line) -> tuple[Floats, Floats]:
        gram, steps = line.directions.T @ self.quadratic.gram @ line.directions, line.losses * line.shares
        pull = 2 * (solved.ridge * solved.coefficients) @ line.directions
        misfit = np.vecdot(steps, steps @ gram + pull)
        if self.quadratic.expected is not None:
            expected, covariance = self._for_edf(solved)
            line = self._line(solved._replace(covariance=covariance), place, line.factors)
            gram = line.directions.T @ expected @ line.directions
        return misfit, -line.losses @ gram.diagonal()

    def _of_complexity(self, complexity: Any) -> tuple[Any, Any, Any]:
        if not self.size:
            return 2 * complexity, 2.0, 0.0
        left = np.float64(self.rows) - complexity
        return -2 * self.rows * np.log(left), 2 * self.rows / left, 2 * self.rows / left / left

    def sensitivity(self, solved: Solved) -> Floats:
        covariance = self._for_edf(solved)[1]
        return (covariance * solved.ridge) @ covariance


METHODS: dict[str, type[Criterion]] = {method.name: method for method in (REML, GCV)}
