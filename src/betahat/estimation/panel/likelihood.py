"""A generalised linear model with absorbed effects: IRLS on the slopes and the effects together."""

import operator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, ConvergenceError, listing
from betahat.estimation.irls import (
    IMPLICIT,
    MOST_ITERATIONS,
    Iterate,
    Optimum,
    Point,
    Stuck,
    Tolerances,
    irls,
)
from betahat.estimation.least_squares import part
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.panel.groups import THREADS_FROM_ROWS, Groups, summed
from betahat.estimation.panel.within import WIDE_WEIGHTS, Within, regress_within
from betahat.estimation.response import Response
from betahat.estimation.starts import first_step
from betahat.estimation.wild_rows import WildRows, despite_wild_rows
from betahat.families.links import LINKS
from betahat.linalg.crossed import Crossed, too_weakly_connected
from betahat.linalg.pairs import Tabulator, tabulator
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints
from betahat.support.lazy import cached_property
from betahat.support.text import count

# Newton's method corrects an inexact step, so the effects in one are found only roughly.
_STEP_PRECISION = 1e-3
# What the effects leave of the columns' information is a difference, and below this share their error shows.
_LEAST_SHARE = 0.1
_LITTLE_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class _AbsorbedLikelihood(Likelihood):
    """Its coefficients are those of `columns`, which start orthonormal, and then the effects."""

    groups: Groups = field(kw_only=True)
    codes: list[Ints] = field(kw_only=True)
    tabulate: Tabulator = field(kw_only=True)
    columns: Floats = field(kw_only=True)
    # What each of them moves the model's columns by, in units of those columns' spreads.
    loadings: Floats = field(kw_only=True)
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

    def tolerances(self, deviance: float) -> Tolerances:
        """Rows that curve the wrong way are given a positive weight, and then convergence is only linear."""
        usual = super().tolerances(deviance)
        return usual if self.family.is_concave else usual._replace(enough=1e-4 * usual.enough)

    def recentred(self, point: Point) -> tuple["_AbsorbedLikelihood", Point]:
        """The same likelihood and point, with columns that are about orthonormal under the weights there."""
        solved, reduced, _ = point.information.eliminated
        columns, projections = self.columns.copy(), np.ascontiguousarray(solved[:, :-1])
        self.groups.subtract(columns, self.codes, projections)
        sizes, axes = np.linalg.eigh(reduced)
        turn = axes / np.sqrt(np.abs(sizes) + 1e-12 * np.abs(point.information.gram).max())
        moved = replace(self, columns=turn.T @ columns, loadings=self.loadings @ turn, projections=0 * solved)
        slopes, effects = np.split(point.coefficients, [len(columns)])
        coefficients = np.append(np.linalg.solve(turn, slopes), effects + projections @ slopes)
        return moved, moved.at(coefficients, observed=True)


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
        likelihood, gram, start = self.likelihood, self.gram, self.likelihood.projections
        totals = self.sums[:, -1].copy()
        crossed = Crossed(likelihood.groups.sizes, totals, *likelihood.tabulate(self.weights))
        sums, scale = np.ascontiguousarray(self.sums[:, :-1]), np.sqrt(np.abs(gram.diagonal()) + 1e-300)
        # Near the maximum the score is mostly rounding, which no effects could match.
        pull = crossed.explained(sums[:, -1]) + 1e-3 * likelihood.tolerances(self.deviance).noise
        solved = crossed.solve(sums, np.append(gram.diagonal(), pull), _STEP_PRECISION, start)
        start[:, :-1] = solved[:, :-1]
        reduced = gram - sums[:, :-1].T @ solved[:, :-1]
        shares = np.linalg.eigvalsh(reduced / scale / scale[:, None])
        return _Eliminated(solved, reduced, np.abs(shares).min(initial=1.0))

    def solve(self, score: Floats) -> Floats | None:
        """Newton's step."""
        of_slopes, of_effects = np.split(score, [len(self.gram)])
        try:
            solved, reduced, _ = self.eliminated
            step = np.linalg.solve(reduced, of_slopes - of_effects @ solved[:, :-1])
        except np.linalg.LinAlgError:
            return None
        return np.append(step, solved[:, -1] - solved[:, :-1] @ step)


def _first_step(response: Response, codes: Ints) -> tuple[Floats, Floats | None]:
    """Counts start from their posterior means for rates exponential about their level's. It saves steps."""
    y, distribution, average = response.y, response.family.distribution, response.average
    if not (distribution.is_discrete and distribution.high == np.inf):
        return first_step(response, average)
    unit = min(average, 1.0)
    # The floor keeps a rare event's working response within bounds.
    shares = 1 / (1 + unit / np.maximum(np.bincount(codes, y) / np.bincount(codes), unit / 10))
    return first_step(response, average, (y + unit) * shares.take(codes))


def _set_up(response: Response, groups: Groups, wild: WildRows | None) -> tuple[_AbsorbedLikelihood, Point]:
    """With the point that the regression of IRLS's first step gives."""
    model, family = response.model, response.family
    codes = groups.codes(frame := model.frame)
    jobs: list[Any] = [partial(tabulator, codes, groups.sizes), partial(_first_step, response, codes[0])]
    tabulate, guess = parallel.each(operator.call, jobs, threaded=len(frame) >= THREADS_FROM_ROWS)
    first = regress_within(model, groups, lambda _: guess, tabulate)
    # The wild rows have no say in the start, unless a level or a column needs them.
    if wild and all(np.bincount(levels, is_tame := wild.are_tame(model)).all() for levels in codes):
        weights = is_tame * (1.0 if guess[1] is None else guess[1])
        with suppress(BetahatError):
            tame = regress_within(model, groups, lambda _: (guess[0], weights), tabulate)
            first = tame if tame.solution.decomposition.rank >= first.solution.decomposition.rank else first
    solution, span = first.solution, first.solution.orthonormal
    rows = WorkingRows(replace(model, encoder=first.encoder), solution.basis, keeps=False)
    likelihood = _AbsorbedLikelihood(
        rows,
        response,
        groups=groups,
        codes=codes,
        tabulate=tabulate,
        columns=model.by_row(lambda run: rows.block(run).dot(span[:, 1:]), (span.shape[1] - 1,)),
        loadings=(solution.basis.to_model(span[:, 1:]) * solution.decomposition.spread[:, None])[1:-1],
        projections=np.zeros((len(first.levels), span.shape[1])),
    )
    # The first grouping's effects stand in for the intercept.
    is_first = np.arange(len(first.levels)) < groups.sizes[0]
    constant, *slopes = (solution.decomposition.factor @ solution.working)[solution.decomposition.kept]
    start = likelihood.at(np.append(slopes, first.levels + is_first * constant * span[0, 0]), observed=True)
    if start.deviance == np.inf:
        level = family.link.eta(np.array([response.average])) - frame.full_offset.mean()
        start = likelihood.at(np.append(np.zeros(len(slopes)), is_first * level), observed=True)
    if start.deviance == np.inf:
        raise ConvergenceError(
            f"No valid means were found from which to start. Use another link than {family.link.name}."
        )
    return likelihood, start


def _search(likelihood: _AbsorbedLikelihood, point: Point) -> tuple[_AbsorbedLikelihood, Optimum]:
    last = None

    def has_drifted(iterate: Iterate) -> bool:
        nonlocal last
        last = iterate
        return bool(iterate.point.information.eliminated.share < _LEAST_SHARE)

    for _ in range(MOST_ITERATIONS):
        try:
            optimum = irls(likelihood, point, IMPLICIT, has_drifted)
        except ConvergenceError:  # Separated rows lose their weight, and with it the links that they make.
            if last and last.gain < _LITTLE_GAIN:
                _refuse_separation(last)
            raise
        if not has_drifted(optimum.last):
            _refuse_separation(optimum.last)
            return likelihood, optimum
        likelihood, point = likelihood.recentred(optimum.last.point)
    raise too_weakly_connected()


def _refuse_separation(last: Iterate) -> None:
    """Under separation, a step that gains next to nothing still moves rows."""
    likelihood: _AbsorbedLikelihood = last.point.information.likelihood
    model, slopes = likelihood.model, last.step[: len(likelihood.columns)]
    if not likelihood.family.distribution.has_mass_at_ends:
        return
    if (moves := np.abs(model.by_row(partial(likelihood.change, last.step)))).max() <= 0.1:
        return
    # A row with a wild predictor moves on any step, but not far for its size.
    sizes = np.abs(model.by_row(partial(likelihood.change, last.point.coefficients)))
    if not (moved := int(np.sum((moves > 0.1) & (moves > 1e-3 * sizes)))):
        return
    names = "some absorbed effects"
    if np.abs(slopes @ likelihood.columns).max() > 1e-3:
        sizes = np.abs(likelihood.loadings @ slopes)
        names = listing(model.design.named(np.append(False, sizes > 1e-3 * sizes.max())))
    raise ConvergenceError(
        f"There is separation: {names} would be infinite, and {count(moved, 'row')} fitted exactly. "
        "Merge levels, or drop those terms."
    )


def _checked_search(
    response: Response, groups: Groups, wild: WildRows | None
) -> tuple[_AbsorbedLikelihood, Optimum]:
    """No link changes separation, but only the logit's steps are sure to show it. So in doubt it is tried."""
    model, family = response.model, response.family
    if family.distribution.high != 1 or family.is_canonical:
        return _search(*_set_up(response, groups, wild))

    def try_logit() -> None:
        with suppress(Stuck):
            _search(*_set_up(Response(model, replace(family, link=LINKS["logit"])), groups, wild))

    try:
        likelihood, optimum = _search(*_set_up(response, groups, wild))
    except Stuck:
        try_logit()
        raise
    # Separated rows move by at least this much until their probabilities underflow.
    if np.abs(model.by_row(partial(likelihood.change, optimum.last.step))).max() > 1e-3:
        try_logit()
    return likelihood, optimum


def maximise_within(response: Response, groups: Groups) -> tuple[Within, float]:
    """The weighted regression at the maximum, and the deviance there."""
    model, family = response.model, response.family
    if family.edges:
        raise BetahatError(
            f"Absorbed effects need a link that always gives a valid mean, which {family.link.name} "
            f"does not. Use the {family.distribution.links[0]} link."
        )
    likelihood, optimum = despite_wild_rows(response, partial(_checked_search, response, groups))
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
