"""Firth's logistic regression: the likelihood times Jeffreys' prior, the root of the information's size.

With leverages h and v = p(1 - p), the score is that of data with h/2 more successes and h/2 more failures
in each row (Firth, 1993; Heinze and Schemper, 2002). The maximum is finite (Kosmidis and Firth, 2021).

The information of those *augmented* data is X'(W + hv)X. Minus the Hessian is that, less the sum over
pairs of rows of H_ij^2 (z_i - z_j)(z_i - z_j)' / 2, where H is the hat matrix and z = (1 - 2p)x. Only the
pairs of high leverage are summed. They are all that count in small data and under separation, where steps
that left them out would crawl.

The objective is not concave, and with few events it can have several maxima, which differ in the rows that
carry the weight. So there a maximum is challenged by searches from nearer in and from farther out.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError
from betahat.estimation.irls import Iterate, Optimum, Point, Stuck, Subspace, Tolerances, irls
from betahat.estimation.least_squares import Solution, least_squares, part
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.response import Response, read_response
from betahat.estimation.restricted import Restrictions
from betahat.estimation.starts import first_sample, set_up
from betahat.estimation.submodels import Submodels
from betahat.linalg.block import Block, Cells, add_all
from betahat.linalg.factorize import invert_upper
from betahat.support.arrays import Floats, Ints, Mask
from betahat.support.lazy import cached_property

_LEAST_PAIRED_ROWS, _PAIRED_ROWS_PER_COLUMN = 200, 4
# Past this variance inflation the determinant loses digits, so the search takes new working columns.
_MOST_INFLATION = 1e6
_MOST_REBASINGS = 8
# A start whose deviance is this far above the maximum's may be worse than a neutral one.
_FAR = 12.0
# With more binomial variance than this for each column, the likelihood outweighs the penalty's bends.
_AMPLE_WEIGHT = 10.0
_OUTWARD = 3.0


class _Information(NamedTuple):
    """The plain deviance, and Fisher's information in the working columns."""

    deviance: float
    matrix: Floats
    # Of the penalised columns: the log of the determinant, and a root of the inverse.
    log_size: float
    root: Floats

    @property
    def inflation(self) -> float:
        return float((np.vecdot(self.root, self.root) * self.matrix.diagonal()).max())


class _Augmented(NamedTuple):
    moments: list[Floats]
    # The rows of highest leverage: h, the root of W, 1 - 2p, and then the working columns.
    heavy: Floats


def _inverse_root(matrix: Floats, columns: Mask) -> tuple[float, Floats]:
    """The log determinant of these rows and columns, and a root of their inverse with zeros for the rest."""
    factor = np.linalg.cholesky(matrix[columns][:, columns]).T
    root = np.zeros((len(matrix), len(factor)))
    root[columns] = invert_upper(factor) if len(factor) else 0.0
    return 2 * float(np.log(factor.diagonal()).sum()), root


@dataclass(frozen=True, eq=False)
class FirthLikelihood(Likelihood):
    """The deviance, plus the log of how far the information's determinant is below its greatest.

    That is at p = 1/2. So the penalty is never negative, and does not depend on how columns are coded.
    """

    kept: Mask = field(kw_only=True)
    # Combinations of the working columns whose information is penalised, if not all the kept ones.
    span: Floats | None = field(default=None, kw_only=True)
    # Without the pairs of rows, steps are short, and stay with the nearest maximum.
    is_cautious: bool = field(default=False, kw_only=True)

    def _sized(self, matrix: Floats) -> tuple[float, Floats]:
        if (span := self.span) is None:
            return _inverse_root(matrix, self.kept)
        log_size, root = _inverse_root(span.T @ matrix @ span, np.ones(span.shape[1], bool))
        return log_size, span @ root

    @cached_property
    def greatest_log_size(self) -> float:
        def sums(local: Likelihood) -> list[Floats]:
            weights = local.response.weights
            return local.model.fold(lambda rows: local.rows.block(rows).moments(part(weights, rows)), add_all)

        return self._sized(self.rows.basis.layout.gram(self.over(sums, add_all)) / 4)[0]

    def information(self, coefficients: Floats) -> _Information | None:
        """None where so many weights vanish that it is singular."""
        plain = super().at(coefficients, observed=True)
        if plain.deviance < np.inf:
            with suppress(np.linalg.LinAlgError):
                matrix = np.asarray(plain.information)
                return _Information(plain.deviance, matrix, *self._sized(matrix))
        return None

    def penalised(self, found: _Information | None) -> float:
        return np.inf if found is None else found.deviance + self.greatest_log_size - found.log_size

    def augmented(self, coefficients: Floats, root: Floats) -> tuple[Floats, Floats]:
        """The augmented data's information, with the score in its last row; and the heavy rows."""
        layout, link = self.rows.basis.layout, self.family.link
        form = layout.quadratic_form(root @ root.T)
        most = max(_LEAST_PAIRED_ROWS, _PAIRED_ROWS_PER_COLUMN * layout.width)
        least_leverage = np.inf if self.is_cautious else min(1e-7 * len(self.model.data), 3e-3)

        def heaviest(leverage: Floats) -> Ints:
            found = np.flatnonzero(leverage > least_leverage)
            return found if len(found) <= most else found[np.argpartition(leverage[found], -most)[-most:]]

        def merge(total: _Augmented, more: _Augmented) -> _Augmented:
            heavy = np.hstack([total.heavy, more.heavy])
            return _Augmented(add_all(total.moments, more.moments), heavy[:, heaviest(heavy[0])])

        def sums(local: Likelihood) -> _Augmented:
            y, weights, frame = local.response.y, local.response.weights, local.model.frame

            def work(rows: slice) -> _Augmented:
                block = local.rows.block(rows)
                mean = link.mean(frame.plus_offset(block.dot(coefficients), rows))
                trials = 1.0 if weights is None else weights[rows]
                weight, tilt = trials * mean.slope, 1 - 2 * mean.value
                leverage = weight * np.maximum(block.quadratic(form), 0.0)
                score = trials * (y[rows] - mean.value) + leverage * tilt / 2
                at = heaviest(leverage)
                cells = tuple(Cells(starts[at], values[:, at]) for starts, values in block.cells)
                columns = Block(layout, block.dense[:, at], cells).toarray()
                heavy = np.vstack([leverage[at], np.sqrt(weight[at]), tilt[at], columns])
                return _Augmented(block.moments(weight + leverage * mean.slope, score), heavy)

            return local.model.fold(work, merge)

        moments, heavy = self.over(sums, merge)
        return layout.gram(moments), heavy

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        return self.point(coefficients, self.information(coefficients))

    def point(self, coefficients: Floats, found: _Information | None) -> Point:
        """Its `least_row_information` is one over the greatest variance inflation."""
        if found is None:
            return Point(coefficients, np.inf, np.empty(0), np.empty((1, 0)), 0.0)
        matrix, heavy = self.augmented(coefficients, found.root)
        whitened, tilted = found.root.T @ heavy[3:] * heavy[1], heavy[3:] * heavy[2]
        squares = np.square(whitened.T @ whitened)
        pairs = (tilted * squares.sum(axis=0) - tilted @ squares) @ tilted.T
        inflation = max(found.inflation, 1.0)
        return Point(coefficients, self.penalised(found), matrix[-1], matrix - pairs / 2, 1 / inflation)

    def best_start(self, candidates: Sequence[Floats]) -> Point:
        tried = ((start, self.information(start)) for start in candidates)
        return self.point(*min(tried, key=lambda pair: self.penalised(pair[1])))

    def tolerances(self, deviance: float) -> Tolerances:
        """Tight, since without every pair of rows the last steps converge only linearly."""
        unit = min(self.unit, 1.0)
        return Tolerances(1e-13 * unit, 1e-9, super().tolerances(deviance).noise + 1e-9)


class _Uphill(Subspace):
    """The penalised likelihood is not concave. Where it curves upward, a step goes by the curve's size."""

    def solve(self, point: Point, check: bool) -> Floats | None:
        if (step := super().solve(point, check=True)) is not None:
            return step
        span = self.span
        span = span if isinstance(span, np.ndarray) and span.ndim == 2 else np.eye(len(point.score))[:, span]
        matrix = span.T @ np.asarray(point.information) @ span
        scale = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
        curvatures, axes = np.linalg.eigh(matrix / np.outer(scale, scale))
        axes = span / scale @ axes
        return np.asarray(axes @ (point.score @ axes / np.maximum(np.abs(curvatures), 1e-12)))


def _challenged(
    likelihood: FirthLikelihood,
    best: Optimum,
    neutral: Floats,
    subspace: Subspace,
    more: Sequence[Floats] = (),
) -> Optimum:
    """The best of a maximum and those reached from `neutral`, from well beyond it, and from `more`."""
    information = np.asarray(best.last.point.information)
    outward = neutral + _OUTWARD * (best.coefficients - neutral)
    first = best.coefficients

    def is_returning(iterate: Iterate) -> bool:
        apart = iterate.point.coefficients + iterate.step - first
        return bool(abs(apart @ information @ apart) < 0.01 and iterate.point.deviance > best.deviance)

    for start in (neutral, outward, *more):
        objective = replace(likelihood, is_cautious=True) if start is neutral else likelihood
        if (point := objective.at(start, observed=True)).deviance == np.inf:
            continue
        with suppress(ConvergenceError):
            rough = irls(objective, point, subspace, lambda step: is_returning(step) or step.gain < 1e-2)
            if not is_returning(rough.last):
                point = likelihood.at(rough.last.point.coefficients, observed=True)
                rival = irls(likelihood, point, subspace, is_returning)
                if rival.last.converged and rival.deviance < best.deviance - 1e-7:
                    best = rival
    return best


def _is_sparse(likelihood: FirthLikelihood, optimum: Optimum) -> bool:
    """Whether the data say so little that there may be another maximum."""

    def weight(local: Likelihood) -> float:
        return float(local.response.information(local.eta(optimum.coefficients)).sum())

    return bool(likelihood.over(weight, operator.add) < _AMPLE_WEIGHT * likelihood.kept.sum())


@dataclass(frozen=True, eq=False)
class FirthMaximum:
    likelihood: FirthLikelihood
    # Least squares with Fisher's weights at the maximum.
    solution: Solution
    optimum: Optimum
    # Without the penalty.
    deviance: float
    log_size: float
    # Of the working coefficients: the inverse of the augmented data's information.
    covariance: Floats


def _penalised(likelihood: Likelihood, structure: Solution) -> FirthLikelihood:
    return FirthLikelihood(likelihood.rows, likelihood.response, kept=structure.decomposition.kept)


def _starts(response: Response, structure: Solution) -> list[Floats]:
    """The first step of IRLS; a level start, which suits rare events; and a large model's fit to a sample."""
    model, totals, found = response.model, response.totals, [structure.working]
    if model.design.terms.intercept:
        odds = (totals.weighted_sum + 0.5) / (totals.weight - totals.weighted_sum + 0.5)
        found.append(np.log(odds) * np.eye(1, len(structure.working))[0])
    if (sample := first_sample(model)) is not None:
        with suppress(ConvergenceError):
            rough = maximise_penalised(response.on(sample)).solution.coefficients
            found.append(structure.basis.to_working(rough * structure.decomposition.kept))
    return found


def _rebased(likelihood: FirthLikelihood, coefficients: Floats) -> tuple[FirthLikelihood, Solution]:
    """In working columns that suit the weights at b. The solution holds b in those."""

    def target(rows: Model) -> tuple[Floats, Floats]:
        local = likelihood.on(rows)
        return local.rows.dot(coefficients), local.response.information(local.eta(coefficients))

    likelihood.rows.release()
    structure = least_squares(likelihood.model, target)
    if not np.array_equal(structure.decomposition.kept, likelihood.kept):
        raise _failure()
    return replace(likelihood, rows=WorkingRows(likelihood.model, structure.basis)), structure


def _failure() -> ConvergenceError:
    return ConvergenceError(
        "Firth's fit did not converge: the rows that carry its weight can barely tell the columns apart. "
        "Drop terms, or look for a wild value of a predictor or an offset."
    )


def maximise_penalised(response: Response, start: Floats | None = None) -> FirthMaximum:
    """Fit from `start`, which is over the model's columns, or else from the data."""
    with response.model.solving():
        plain, structure = set_up(response)
        likelihood, kept = _penalised(plain, structure), structure.decomposition.kept
        starts = [] if start is None else [structure.basis.to_working(np.append(start, 0.0) * kept)]
        if not starts or likelihood.information(starts[0]) is None:
            starts = _starts(response, structure)
        for _ in range(_MOST_REBASINGS):
            if (point := likelihood.best_start(starts)).deviance == np.inf:
                break
            limit = min(1 / _MOST_INFLATION, point.least_row_information / 100)

            def is_inflated(iterate: Iterate, limit: float = limit) -> bool:
                return iterate.point.least_row_information < limit

            subspace = _Uphill(np.flatnonzero(kept), structure.decomposition.system)
            try:
                optimum = irls(likelihood, point, subspace, is_inflated)
            except Stuck as stuck:
                reached = stuck.coefficients
            else:
                if not is_inflated(optimum.last) and _is_sparse(likelihood, optimum):
                    neutral = FirthRestrictions(likelihood, structure).origin
                    optimum = _challenged(likelihood, optimum, neutral, subspace)
                if not is_inflated(optimum.last):
                    return _finished(likelihood, structure, optimum)
                reached = optimum.last.point.coefficients
            likelihood, structure = _rebased(likelihood, reached)
            starts = [structure.working]
    raise _failure()


def _finished(likelihood: FirthLikelihood, structure: Solution, optimum: Optimum) -> FirthMaximum:
    working = optimum.coefficients
    found = likelihood.information(working)
    if found and (weighted := structure.decomposition.reweighted(found.matrix)):
        coefficients = structure.basis.to_model(working)
        solution = replace(structure, decomposition=weighted, working=working, coefficients=coefficients)
    else:
        likelihood, solution = _rebased(likelihood, working)
        found = likelihood.information(working := solution.working)
        optimum = optimum._replace(
            last=optimum.last._replace(point=likelihood.point(working, found)), coefficients=working
        )
    if found is None:
        raise _failure()
    root = _inverse_root(likelihood.augmented(working, found.root)[0], likelihood.kept)[1]
    likelihood.rows.release()
    return FirthMaximum(likelihood, solution, optimum, found.deviance, found.log_size, root @ root.T)


class FirthRestrictions(Restrictions):
    """Fits with columns dropped or a coefficient held, all under one penalty."""

    likelihood: FirthLikelihood

    def subspace(self, span: Floats) -> Subspace:
        return _Uphill(span, self.structure.decomposition.system)

    def quickly(self, start: Floats, span: Floats) -> Optimum | None:
        likelihood = self.likelihood
        found = likelihood.information(start)
        if self.whole and likelihood.penalised(found) < self.whole.deviance + _FAR:
            point = likelihood.point(start, found)
        else:  # Under separation a start from another fit can be far out, where nothing has any weight.
            point = likelihood.best_start([start, self._neutral(start, span)])
        if point.deviance < np.inf:
            with suppress(ConvergenceError):
                return irls(likelihood, point, self.subspace(span))
        return None

    @cached_property
    def _may_have_rivals(self) -> bool:
        return self.whole is None or _is_sparse(self.likelihood, self.whole)

    def challenged(self, optimum: Optimum, span: Floats) -> Optimum:
        """The best that is found along `span` from a maximum."""
        if not (span.size and self._may_have_rivals):
            return optimum
        neutral = self._neutral(optimum.coefficients, span)
        # Other maxima often lie along the flattest ridge.
        curvatures, axes = np.linalg.eigh(span.T @ np.asarray(optimum.last.point.information) @ span)
        ridge = span @ axes[:, 0] * _OUTWARD / np.sqrt(max(curvatures[0], 1e-3))
        along = [optimum.coefficients - ridge, optimum.coefficients + ridge]
        return _challenged(self.likelihood, optimum, neutral, self.subspace(span), along)

    @property
    def origin(self) -> Floats:
        """The working coefficients that best cancel any offset."""
        kept = self.likelihood.kept
        has_offset = self.likelihood.model.design.terms.offsets
        zero = np.zeros(len(kept))
        return self._neutral(zero, np.eye(len(kept))[:, kept]) if has_offset else zero

    def _neutral(self, start: Floats, span: Floats) -> Floats:
        """The point along `span` from `start` whose linear predictor, with the offset, is nearest to zero."""
        gram, with_offset = self._unweighted
        return np.asarray(
            start - span @ np.linalg.lstsq(span.T @ gram @ span, (gram @ start + with_offset) @ span)[0]
        )

    @cached_property
    def _unweighted(self) -> tuple[Floats, Floats]:
        def sums(local: Likelihood) -> list[Floats]:
            weights, offset = local.response.full_weights, local.model.frame.full_offset
            return local.model.fold(
                lambda rows: local.rows.block(rows).moments(weights[rows], weights[rows] * offset[rows]),
                add_all,
            )

        gram = self.likelihood.rows.basis.layout.gram(self.likelihood.over(sums, add_all))
        return gram, gram[-1]

    def afresh(self, columns: Ints, held: Floats | None = None) -> None:
        """A fit of its own would have another penalty."""
        raise _failure()

    def least_deviance(self, span: Floats, held: Floats | float = 0.0) -> Optimum:
        """The best of the working coefficients that are `held` plus some combination of `span`."""
        near = self.whole
        target = self.structure.working if near is None else near.coefficients
        with self.likelihood.model.solving():
            if optimum := self.quickly(held + self.nearest(target - held, span, near), span):
                return self.challenged(optimum, span)
        raise _failure()

    def of_model(self, smaller: Model, structure: Solution, both: Model) -> float:
        """The least deviance of a nested model, whose columns need not be among this one's.

        `both` is this model, in each part of which the smaller one can be evaluated.
        """
        likelihood, found = self.likelihood, structure.decomposition

        def products(rows: Model) -> Floats:
            inner, local = smaller.in_part(rows.frame.table), likelihood.on(rows)
            shift, weights = inner.frame.full_offset - rows.frame.full_offset, local.response.full_weights

            def work(run: slice) -> Floats:
                columns = structure.basis.convert(inner.block(run)).dot(found.inverse[:, found.kept])
                return local.rows.block(run).weighted_sums(np.vstack([columns, shift[run]]) * weights[run])

            return rows.total(work)

        root = _inverse_root(self._unweighted[0], likelihood.kept)[1]
        mapped = root @ (both.over(products, operator.add) @ root).T
        factor = self.structure.decomposition.factor[:-1]
        span = mapped[:, :-1] @ np.linalg.inv(np.linalg.qr(factor @ mapped[:, :-1], mode="r"))
        return self.least_deviance(span, mapped[:, -1]).deviance


class FirthSubmodels(Submodels):
    """Penalised deviances, all under the penalty of one model that holds them."""

    def __init__(self, restrictions: FirthRestrictions) -> None:
        super().__init__(restrictions.likelihood.model)
        self._restrictions = restrictions
        self._known: dict[bytes, tuple[int, float]] = {}

    def within(self, model: Model) -> Submodels:
        found = maximise_penalised(read_response(model, self._restrictions.likelihood.family))
        return FirthSubmodels(FirthRestrictions(found.likelihood, found.solution, found.optimum))

    def under(self, columns: Ints) -> Submodels:
        old = self._restrictions
        span = old.span(np.sort(columns))
        if span.shape[1] == old.structure.decomposition.rank and old.likelihood.span is None:
            return self
        new = FirthRestrictions(replace(old.likelihood, span=span), old.structure)
        new.whole = new.least_deviance(span)
        return FirthSubmodels(new)

    def deviance(self, columns: Ints, near: Ints | None = None) -> tuple[int, float]:
        if (key := np.sort(columns).tobytes()) not in self._known:
            span = self._restrictions.span(np.sort(columns))
            self._known[key] = span.shape[1], self._restrictions.least_deviance(span).deviance
        return self._known[key]

    def criterion(self, deviance: Floats, rank: Floats, penalty: float = 2.0) -> Floats:
        return np.asarray(penalty * rank - 2 * self._restrictions.likelihood.response.loglik(deviance))
