"""A generalised linear model with absorbed effects: IRLS on the slopes and the effects together."""

import operator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, ConvergenceError, listing
from betahat.estimation.irls import IMPLICIT, Iterate, Point, irls
from betahat.estimation.least_squares import Solution, part
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.panel.groups import THREADS_FROM_ROWS, Groups, summed
from betahat.estimation.panel.within import WIDE_WEIGHTS, Within, regress_within
from betahat.estimation.response import Response
from betahat.estimation.starts import first_step
from betahat.linalg.crossed import Crossed
from betahat.linalg.pairs import Tabulator, tabulator
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property
from betahat.support.text import count

# Newton's method corrects an inexact step, so the effects in one are found only as precisely as it needs.
_PRECISIONS = (1e-3, 1e-5, 1e-7, 1e-9)
# If the effects leave less than this of a predictor's information, its rows have lost their weight.
_LEAST_SHARE = 1e-7


@dataclass(frozen=True, eq=False)
class _AbsorbedLikelihood(Likelihood):
    """Its coefficients are those of `columns`, which start orthonormal, and then the effects."""

    groups: Groups = field(kw_only=True)
    codes: list[Ints] = field(kw_only=True)
    tabulate: Tabulator = field(kw_only=True)
    columns: Floats = field(kw_only=True)
    # The columns' latest projections, from which the next start.
    projections: Floats = field(kw_only=True)

    def change(self, coefficients: Floats, rows: slice) -> Floats:
        slopes, effects = coefficients[: len(self.columns)], coefficients[len(self.columns) :]
        negated = self.groups.less(-slopes @ self.columns[:, rows], [x[rows] for x in self.codes], effects)
        return np.negative(negated, out=negated)

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        family, response, width = self.family, self.response, len(self.columns)
        weights = np.empty(len(response.y))

        def add(run: slice, sums: Floats, products: Floats, deviance: Floats) -> None:
            """The sums of [W X, score, W], by level and times each column."""
            y, prior, columns = response.y[run], part(response.weights, run), self.columns[:, run]
            mean = family.link.mean(eta := self.model.frame.plus_offset(self.change(coefficients, run), run))
            deviance += family.deviance(y, prior, eta, mean) if family.accepts(eta, mean.value) else np.inf
            if not deviance < np.inf:
                return
            terms = np.empty((width + 2, len(y)))
            terms[-2], terms[-1] = family.derivatives(y, prior, eta, mean)
            if not family.is_canonical:
                terms[-1] = family.curvature(y, eta, mean) * (1.0 if prior is None else prior)
            weights[run] = terms[-1]
            np.multiply(columns, terms[-1], out=terms[:-2])
            products += terms @ columns.T
            self.groups.add_sums(sums, [x[run] for x in self.codes], np.ones(len(y)), terms)

        shapes = (len(self.projections), width + 2), (width + 2, width), (1,)
        sums, products, (deviance,) = summed(add, len(weights), *shapes)
        if not deviance < np.inf:
            return Point(coefficients, np.inf, coefficients, None, 0.0)
        score = np.append(products[-2], sums[:, -2])
        information = _Information(self, weights, sums, products[:-2], deviance)
        return Point(coefficients, float(deviance), score, information, float(weights.min()))


class _Eliminated(NamedTuple):
    # As level × column, the effects that fit each column and then the score.
    solved: Floats
    # The information that they leave the columns, and the least share of it in any direction.
    reduced: Floats
    share: float


@dataclass(frozen=True, eq=False)
class _Information:
    likelihood: _AbsorbedLikelihood
    weights: Floats
    # By level: the weighted columns, the score and the weights.
    sums: Floats
    gram: Floats
    deviance: float

    @cached_property
    def eliminated(self) -> _Eliminated:
        """Found more precisely the less the effects leave, since that is a difference."""
        likelihood, gram, start = self.likelihood, self.gram, self.likelihood.projections
        totals = self.sums[:, -1].copy()
        crossed = Crossed(likelihood.groups.sizes, totals, *likelihood.tabulate(self.weights))
        sums, scale = np.ascontiguousarray(self.sums[:, :-1]), np.sqrt(np.abs(gram.diagonal()) + 1e-300)
        # Near the maximum the score is mostly rounding, which no effects could match.
        pull = crossed.explained(sums[:, -1]) + 1e-3 * likelihood.tolerances(self.deviance).noise
        for precision in _PRECISIONS:
            squares = np.append(gram.diagonal(), pull * (_PRECISIONS[0] / precision) ** 2)
            solved = crossed.solve(sums, squares, precision, start)
            start[:, :-1] = solved[:, :-1]
            reduced = gram - sums[:, :-1].T @ solved[:, :-1]
            share = np.abs(np.linalg.eigvalsh(reduced / scale / scale[:, None])).min(initial=1.0)
            if share > 100 * precision:
                break
        return _Eliminated(solved, reduced, share)

    def solve(self, score: Floats) -> Floats | None:
        """Newton's step."""
        of_slopes, of_effects = np.split(score, [len(self.gram)])
        try:
            solved, reduced, _ = self.eliminated
            step = np.linalg.solve(reduced, of_slopes - of_effects @ solved[:, :-1])
        except np.linalg.LinAlgError:
            return None
        return np.append(step, solved[:, -1] - solved[:, :-1] @ step)


def _set_up(response: Response, groups: Groups) -> tuple[_AbsorbedLikelihood, Solution, Point]:
    """With the regression of IRLS's first step, and the point to start from."""
    model, family = response.model, response.family
    frame, average = model.frame, response.average
    codes = groups.codes(frame)
    jobs: list[Any] = [partial(tabulator, codes, groups.sizes), partial(first_step, response, average)]
    tabulate, guess = parallel.each(operator.call, jobs, threaded=len(frame) >= THREADS_FROM_ROWS)
    first = regress_within(model, groups, lambda _: guess, tabulate)
    solution, span = first.solution, first.solution.orthonormal
    rows = WorkingRows(replace(model, encoder=first.encoder), solution.basis, keeps=False)
    likelihood = _AbsorbedLikelihood(
        rows,
        response,
        groups=groups,
        codes=codes,
        tabulate=tabulate,
        columns=model.by_row(lambda run: rows.block(run).dot(span[:, 1:]), (span.shape[1] - 1,)),
        projections=np.zeros((len(first.levels), span.shape[1])),
    )
    # The first grouping's effects stand in for the intercept.
    is_first = np.arange(len(first.levels)) < groups.sizes[0]
    constant, *slopes = (solution.decomposition.factor @ solution.working)[solution.decomposition.kept]
    start = likelihood.at(np.append(slopes, first.levels + is_first * constant * span[0, 0]), observed=True)
    if start.deviance == np.inf:
        level = family.link.eta(np.array([average])) - frame.full_offset.mean()
        start = likelihood.at(np.append(np.zeros(len(slopes)), is_first * level), observed=True)
    if start.deviance == np.inf:
        raise ConvergenceError(
            f"No valid means were found from which to start. Use another link than {family.link.name}."
        )
    return likelihood, solution, start


def _watch_for_separation(likelihood: _AbsorbedLikelihood, structure: Solution, iterate: Iterate) -> bool:
    """Under separation, a step moves rows although the gain or a predictor's information is spent."""
    is_spent = iterate.converged or iterate.point.information.eliminated.share < _LEAST_SHARE
    if not (is_spent and likelihood.family.distribution.has_mass_at_ends):
        return False
    model, slopes = likelihood.model, iterate.step[: len(likelihood.columns)]
    moves = model.by_row(partial(likelihood.change, iterate.step))
    if not (is_moved := np.abs(moves) > 0.1).any():
        return False
    # A row with a wild predictor moves far on any step, but not for its size.
    eta = model.frame.plus_offset(model.by_row(partial(likelihood.change, iterate.point.coefficients)))
    is_moved &= np.abs(moves) > 1e-3 * np.abs(eta)
    is_harmed = is_moved & (moves * likelihood.family.escapes(likelihood.response.y) <= 0)
    if not is_moved.any() or (is_harmed.any() and not iterate.converged):
        return False
    names = "some absorbed effects"
    if np.abs(slopes @ likelihood.columns).max() > 1e-3:
        sizes = np.abs(structure.basis.to_model(structure.orthonormal[:, 1:] @ slopes))
        sizes = (sizes * structure.decomposition.spread)[1:-1]
        names = listing(model.design.named(np.append(False, sizes > 1e-3 * sizes.max())))
    raise ConvergenceError(
        f"There is separation: {names} would be infinite, and {count(int(is_moved.sum()), 'row')} fitted exactly. "
        "Merge levels, or drop those terms."
    )


def maximise_within(response: Response, groups: Groups) -> tuple[Within, float]:
    """The weighted regression at the maximum, and the deviance there."""
    model, family = response.model, response.family
    if family.edges:
        raise BetahatError(
            f"Absorbed effects need a link that always gives a valid mean, which {family.link.name} "
            f"does not. Use the {family.distribution.links[0]} link."
        )
    likelihood, structure, start = _set_up(response, groups)
    optimum = irls(likelihood, start, IMPLICIT, partial(_watch_for_separation, likelihood, structure))
    eta, weights = np.empty((2, len(response.y)))

    def find_step(run: slice) -> Floats:
        eta[run] = likelihood.change(optimum.coefficients, run)
        its = model.frame.plus_offset(eta[run], run)
        score, weights[run] = family.derivatives(
            response.y[run], part(response.weights, run), its, family.link.mean(its)
        )
        return score / weights[run]

    step = model.by_row(find_step)
    if weights.max() < WIDE_WEIGHTS * weights.min():
        # At the maximum, working residuals change no coefficient. An exact fit would take more passes.
        eta += step
    return regress_within(model, groups, lambda _: (eta, weights), likelihood.tabulate), optimum.deviance
