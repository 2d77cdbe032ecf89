"""The smoothing parameters of an additive model, in any family.

A linear model's deviance is quadratic, so one pass over the rows serves the whole search. Otherwise each
round runs IRLS, and minimises the criterion of the quadratic that matches the deviance there. That also
follows the weights to first order, so its gradient is exact and the rounds end at the true minimum. A
trust region makes each round a descent.
"""

import operator
from contextlib import suppress
from dataclasses import replace
from math import exp, inf, log
from typing import NamedTuple

import numpy as np

from betahat.design.smooths.smooth import Penalties
from betahat.errors import ConvergenceError, DataError
from betahat.estimation.family_parameter import Round, best_parameter
from betahat.estimation.irls import Optimum
from betahat.estimation.least_squares import Solution, part
from betahat.estimation.likelihood import Likelihood
from betahat.estimation.penalized import RidgeProblem, Shrunk, ridge_root, structure_under
from betahat.estimation.smoothing.criteria import REML, Criterion, Quadratic, Solved
from betahat.estimation.smoothing.newton import NOT_CONVERGED, minimum, noise, rival_minimum
from betahat.estimation.smoothing.posterior import Posterior
from betahat.linalg.spectrum import Freed
from betahat.solvers.scalar import minimise
from betahat.support.arrays import Floats

_MOST_ROUNDS = 300
# The promised gains that end the rounds, and IRLS within a round.
_ENOUGH, _ENOUGH_FOR_A_ROUND = 1e-8, 1e-6
# A lambda may run so far that it leaves this share of each coefficient's information, or takes this share.
_LEAST_LEFT, _LEAST_TAKEN = 1e-9, 1e-12
# Past this log theta, the criterion may be too flat to show the way.
_PLATEAU = 5.0
_FIRST_STRIDE, _POSITION_PRECISION = 0.1, 1e-4
# A last step that moves no row's linear predictor by more than this leaves the information as it was.
_UNMOVED = 1e-8


class _Fitted(NamedTuple):
    """The model at some lambdas, with the quadratic that matches its deviance there."""

    criterion: Criterion
    solved: Solved
    # The criterion, with what makes it comparable between rounds and between values of a family's parameter.
    value: float
    optimum: Optimum | None = None


class Smoothed(NamedTuple):
    problem: "SmoothingProblem"
    shrunk: Shrunk
    # For every penalty.
    lams: Floats
    posterior: Posterior


class SmoothingProblem(RidgeProblem):
    """Its coordinates are the penalised coefficients, and an orthonormal basis in place of the others."""

    separation_advice = "Merge levels, or drop those terms."

    def __init__(
        self, likelihood: Likelihood, first: Solution, penalties: Penalties, method: type[Criterion]
    ) -> None:
        is_sought, lams = np.isnan(penalties.lams), np.nan_to_num(penalties.lams)
        super().__init__(
            likelihood, first, structure_under(first, (is_sought + lams > 0) @ penalties.weights)
        )
        self._method, weights = method, penalties.weights[:, self.kept]
        is_free = (is_sought + lams) @ weights == 0
        self._free = int(is_free.sum())

        factor = first.decomposition.triangle.factor
        x, y = factor[:, self.kept], factor[:, -1]
        x[:, is_free], whitening, x[:, ~is_free], slopes = Freed.of(x[:, is_free], x[:, ~is_free])
        self._directions = np.eye(len(is_free))
        self._directions[np.ix_(is_free, is_free)] = whitening
        self._directions[np.ix_(is_free, ~is_free)] = -slopes
        directions = np.zeros((len(factor), len(is_free)))
        directions[self.kept] = self._directions
        self.span = first.basis.to_working(directions)
        nothing = np.zeros(len(is_free))
        self._first_quadratic = Quadratic(
            x.T @ x, y @ x, lambda b: float(np.square(y - x @ b).sum()), nothing, nothing
        )

        # A penalty on columns that the free ones account for has nothing to choose, and stays at one.
        self._strengths = self._first_quadratic.gram.diagonal()
        is_seen = self._strengths > first.decomposition.tolerance[self.kept] ** 2
        self._sought = np.flatnonzero(is_sought & (weights * is_seen).any(axis=1))
        self._lams = np.where(is_sought, 1.0, lams)
        self._lams[self._sought] = 0.0
        self._fixed, self._penalties = self._lams @ weights, weights[self._sought]
        ratios = [
            np.log(self._strengths[used] / row[used])
            for row in self._penalties
            for used in [is_seen & (row > 0)]
        ]
        self._start = np.array([ratio.mean() for ratio in ratios])
        self._low = np.array([ratio.min() + log(_LEAST_TAKEN) for ratio in ratios])
        self._high = np.array([ratio.max() - log(_LEAST_LEFT) for ratio in ratios])

    def _criterion(self, quadratic: Quadratic) -> Criterion:
        likelihood, rows = self.likelihood, len(self.likelihood.model.data)
        size = (rows - self._free * (self._method is REML)) * likelihood.family.estimates_dispersion
        return self._method(
            quadratic, self._penalties, self._fixed, rows, size, 1e-24 * likelihood.signal + 1e-300
        )

    def solve(self) -> Smoothed:
        family, rows = self.likelihood.family, len(self.likelihood.model.data)
        if rows <= self._free and len(self._sought):
            raise DataError(
                f"The model has {self._free:,} unpenalised coefficients but only {rows:,} rows, so nothing "
                "is left from which to choose its smoothness. Drop terms."
            )
        criterion = self._criterion(self._first_quadratic)
        start = criterion.at(self._start)
        solved = minimum(
            criterion, start if start.value < inf else criterion.at(self._high), self._low, self._high
        )
        if family.is_linear:
            solved = rival_minimum(criterion, solved, self._start, self._low, self._high) or solved
            return self.finished(_Fitted(criterion, solved, solved.value))
        fitted = self.at(solved.log_lams, solved.coefficients, is_warm=False)
        assert fitted.optimum is not None
        self.refuse_runaway(fitted.optimum, self.span)
        problem, fitted = self._settled(fitted)
        with suppress(ConvergenceError):
            while other := rival_minimum(fitted.criterion, fitted.solved, self._start, self._low, self._high):
                again = self._settled(self.at(other.log_lams, other.coefficients))
                if not again[1].value < fitted.value - 1e-6:
                    break
                problem, fitted = again
        return problem.finished(fitted)

    def _settled(self, fitted: _Fitted) -> "tuple[SmoothingProblem, _Fitted]":
        has_parameter = self.likelihood.family.estimates_parameter
        return self._with_parameter(fitted) if has_parameter else (self, self.descend(fitted))

    def at(self, log_lams: Floats, start: Floats, *, is_warm: bool = True) -> _Fitted:
        ridge = np.exp(log_lams) @ self._penalties + self._fixed
        enough = _ENOUGH_FOR_A_ROUND * is_warm
        optimum = self.optimum(
            self.span,
            ridge,
            self._strengths,
            start,
            is_warm=is_warm,
            stop=lambda last: last.gain < enough * self.likelihood.dispersion_near(last.point.deviance),
        )
        point = optimum.last.point.unpenalised
        assert point is not None
        centre, score, gram = point.coefficients, point.score, np.asarray(point.information)

        def deviance(b: Floats) -> float:
            return point.deviance + float((b - centre) @ (gram @ (b - centre) - 2 * score))

        quadratic = Quadratic(gram, gram @ centre + score, deviance, centre, np.zeros(len(centre)))
        if self._method is not REML and not self.likelihood.family.is_canonical:
            quadratic = quadratic._replace(expected=self.information(self.span, centre)[1])
        criterion = self._criterion(quadratic)
        if (solved := criterion.at(log_lams)).value == inf:
            raise ConvergenceError(NOT_CONVERGED)
        tilt = self._tilt(centre, criterion.sensitivity(solved))
        size, constant = self._likelihood_terms(criterion.size, solved.misfit + criterion.rounding)
        criterion = replace(criterion, quadratic=quadratic._replace(tilt=tilt), size=size)
        solved = criterion.at(log_lams)
        return _Fitted(criterion, solved, solved.value + constant, optimum)

    def _tilt(self, coefficients: Floats, sensitivity: Floats) -> Floats:
        """The gradient of tr(sensitivity × X'WX) by the coefficients, through the weights W."""
        working, family = self.span @ coefficients, self.likelihood.family
        form = self.likelihood.rows.basis.layout.quadratic_form(self.span @ sensitivity @ self.span.T)

        def in_part(piece: Likelihood) -> Floats:
            frame, response = piece.model.frame, piece.response

            def work(rows: slice) -> Floats:
                block, y, weights = piece.rows.block(rows), response.y[rows], part(response.weights, rows)
                eta = frame.plus_offset(block.dot(working), rows)
                slopes = family.information_slope(y, weights, eta, observed=self._method is REML)
                return block.weighted_sums((slopes * block.quadratic(form))[None]).reshape(-1)

            return piece.model.total(work)

        return np.asarray(self.likelihood.over(in_part, operator.add) @ self.span)

    def _likelihood_terms(self, size: float, misfit: float) -> tuple[float, float]:
        """With any dispersion at its best, REML is size × log(misfit) + a constant near this misfit."""
        response = self.likelihood.response
        if not size:
            return 0.0, -2 * float(
                response.loglik(np.zeros(()))
            ) if response.family.estimates_parameter else 0.0
        if self._method is not REML or response.saturated_loglik is None:
            return size, 0.0
        saturated, guess = response.saturated_loglik, misfit / size

        def profile(shift: float) -> float:
            dispersion = guess * exp(shift)
            return misfit / dispersion - self._free * log(2 * np.pi * dispersion) - 2 * saturated(dispersion)

        shift, least = minimise(profile, {one: profile(one) for one in (-0.2, -0.1, 0.0)}, -30, 30, 1e-7)
        size *= exp(-shift)
        return size, least - size * log(misfit)

    def descend(self, fitted: _Fitted) -> _Fitted:
        radius = inf
        for _ in range(_MOST_ROUNDS):
            criterion, here = fitted.criterion, fitted.solved.log_lams
            low, high = np.maximum(self._low, here - radius), np.minimum(self._high, here + radius)
            proposed, slack = minimum(criterion, fitted.solved, low, high), noise(criterion, fitted.solved)
            if (promised := fitted.solved.value - proposed.value) <= _ENOUGH + slack:
                return fitted._replace(solved=proposed)
            step = float(np.abs(proposed.log_lams - here).max())
            try:
                trial = self.at(proposed.log_lams, proposed.coefficients)
            except ConvergenceError:  # Too little penalty for this data.
                trial = fitted._replace(value=inf)
            gain = fitted.value - trial.value + slack
            radius = step / 4 if gain < promised / 4 else max(radius, 2 * step)
            fitted = trial if gain > 0 else fitted
        raise ConvergenceError(NOT_CONVERGED)

    def _with_parameter(self, fitted: _Fitted) -> "tuple[SmoothingProblem, _Fitted]":
        """A search for the family's parameter, from the value that is likeliest at the first fit."""
        working = self.span @ fitted.solved.coefficients
        distribution = best_parameter(Round(None, self.likelihood, working, fitted.solved.misfit))
        tried: dict[float, tuple[SmoothingProblem, _Fitted]] = {}

        def value(position: float) -> float:
            if position not in tried:
                near = tried[min(tried, key=lambda other: abs(other - position))][1] if tried else fitted
                problem = self.under(distribution.at(position))
                tried[position] = (
                    problem,
                    problem.descend(problem.at(near.solved.log_lams, near.solved.coefficients)),
                )
            return tried[position][1].value

        lowest, highest = distribution.bounds
        start = distribution.position if distribution.limit is None else min(distribution.position, _PLATEAU)
        ends = []
        for stride in (_FIRST_STRIDE, -_FIRST_STRIDE):
            while (end := min(max(start + stride, lowest), highest)) != start and value(start) > value(end):
                start, stride = end, 2 * stride
            ends.append(end)
        if start != highest:
            if len(tried) < 3:
                value(sum(ends) / 2)
            minimise(value, {one: value(one) for one in tried}, min(ends), max(ends), _POSITION_PRECISION)
        best = min(tried, key=value)
        if distribution.limit is not None and best > _PLATEAU and value(highest) <= value(best) + 1e-6:
            best = highest
        return tried[best]

    def _information_at(self, optimum: Optimum) -> tuple[float, Floats]:
        """As `information`, without a pass over the rows if the last one serves."""
        last, family = optimum.last, self.likelihood.family
        point = last.point.unpenalised
        assert point is not None
        # No row's leverage is above one, so the gain bounds its move.
        is_unmoved = last.gain < _UNMOVED**2 * point.least_row_information
        if is_unmoved and family.is_canonical and not family.is_constrained:
            return point.deviance - 2 * float(point.score @ last.step), np.asarray(point.information)
        return self.information(self.span, optimum.coefficients)

    def finished(self, fitted: _Fitted) -> Smoothed:
        criterion, solved, _, optimum = fitted
        gram, root, coefficients, on_edge = criterion.quadratic.gram, solved.root, solved.coefficients, False
        if optimum is None:
            deviance = criterion.quadratic.deviance(coefficients)
        else:
            optimum = self.optimum(self.span, solved.ridge, self._strengths, coefficients, is_warm=True)
            self.refuse_runaway(optimum, self.span)
            coefficients, on_edge = optimum.coefficients, optimum.on_edge
            deviance, gram = self._information_at(optimum)
            root = ridge_root(gram, solved.ridge)
        lams = self._lams.copy()
        lams[self._sought] = np.exp(solved.log_lams)
        hessian = criterion.slopes(solved).hessian if self._method is REML else None
        scale = solved.misfit / criterion.size if criterion.size else 1.0
        posterior = Posterior(
            self.kept,
            self._directions,
            gram,
            root,
            coefficients,
            solved.ridge,
            solved.weights,
            hessian,
            scale,
        )
        edf = float(posterior.edfs.sum())
        return Smoothed(
            self, Shrunk(self.span @ coefficients, self.span @ root, deviance, edf, on_edge), lams, posterior
        )
