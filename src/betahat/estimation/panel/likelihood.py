"""A generalised linear model with absorbed effects: IRLS on the slopes and the effects together."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from betahat.errors import BetahatError, ConvergenceError, listing
from betahat.estimation.irls import IMPLICIT, Point, irls
from betahat.estimation.least_squares import part
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.panel.groups import Groups
from betahat.estimation.panel.within import WIDE_WEIGHTS, Within, regress_within, runs_in
from betahat.estimation.response import Response
from betahat.estimation.starts import first_step
from betahat.linalg.block import add_all
from betahat.linalg.crossed import Crossed
from betahat.linalg.pairs import Tabulator, tabulator
from betahat.support import parallel
from betahat.support.arrays import Floats, Ints

# Newton's method corrects an inexact step, so the effects in one are found only roughly.
_STEP_PRECISION = 1e-3


@dataclass(frozen=True, eq=False)
class _AbsorbedLikelihood(Likelihood):
    """Its coefficients are those of `columns`, and then the effects."""

    groups: Groups = field(kw_only=True)
    codes: list[Ints] = field(kw_only=True)
    tabulate: Tabulator = field(kw_only=True)
    columns: Floats = field(kw_only=True)
    # The columns' latest projections, from which the next start.
    projections: Floats = field(kw_only=True)

    def change(self, coefficients: Floats, rows: slice) -> Floats:
        slopes, effects = coefficients[: len(self.columns)], coefficients[len(self.columns) :]
        negated = -slopes @ self.columns[:, rows]
        self.groups.subtract(negated[None], [x[rows] for x in self.codes], effects)
        return np.negative(negated, out=negated)

    def _eta(self, coefficients: Floats, rows: slice) -> Floats:
        return self.model.frame.plus_offset(self.change(coefficients, rows), rows)

    def eta(self, coefficients: Floats) -> Floats:
        return self.model.by_row(partial(self._eta, coefficients))

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        family, response, width = self.family, self.response, len(self.columns)
        weights = np.empty(len(response.y))

        def work(stretch: slice) -> list[Floats]:
            """The deviance, and the sums of [W X, score, W]: by level, and times each column."""
            deviance, products = np.zeros(1), np.zeros((width + 2, width))
            sums = np.zeros((len(self.projections), width + 2))
            for run in runs_in(stretch, width + 2):
                y, prior, columns = response.y[run], part(response.weights, run), self.columns[:, run]
                mean = family.link.mean(eta := self._eta(coefficients, run))
                deviance += (
                    family.deviance(y, prior, eta, mean) if family.accepts(eta, mean.value) else np.inf
                )
                if not deviance[0] < np.inf:
                    break
                terms = np.empty((width + 2, len(y)))
                terms[-2], terms[-1] = family.derivatives(y, prior, eta, mean)
                if not family.is_canonical:
                    terms[-1] = family.curvature(y, eta, mean) * (1.0 if prior is None else prior)
                weights[run] = terms[-1]
                np.multiply(columns, terms[-1], out=terms[:-2])
                products += terms @ columns.T
                self.groups.add_sums(sums, [x[run] for x in self.codes], np.ones(len(y)), terms)
            return [deviance, sums, products]

        (deviance,), sums, products = parallel.fold(work, self.groups.stretches(len(weights)), add_all)
        if not deviance < np.inf:
            return Point(coefficients, np.inf, coefficients, None, 0.0)
        score, information = (
            np.append(products[-2], sums[:, -2]),
            _Information(self, weights, sums, products[:-2], deviance),
        )
        return Point(coefficients, float(deviance), score, information, float(weights.min()))


@dataclass(frozen=True, eq=False)
class _Information:
    likelihood: _AbsorbedLikelihood
    weights: Floats
    # By level: the weighted columns, the score and the weights.
    sums: Floats
    gram: Floats
    deviance: float

    def solve(self, score: Floats) -> Floats | None:
        """Newton's step, with the effects eliminated."""
        likelihood, gram, start = self.likelihood, self.gram, self.likelihood.projections
        of_slopes, of_effects = score[: len(gram)], score[len(gram) :]
        crossed = Crossed(
            likelihood.groups.sizes, self.sums[:, -1].copy(), *likelihood.tabulate(self.weights)
        )
        sums = np.column_stack([self.sums[:, :-2], of_effects])
        # Near the maximum the score is mostly rounding, which no effects could match.
        pull = crossed.explained(of_effects) + 1e-3 * likelihood.tolerances(self.deviance).noise
        solved = crossed.solve(sums, np.append(gram.diagonal(), pull), _STEP_PRECISION, start)
        start[:, :-1] = projections = solved[:, :-1]
        try:
            step = np.linalg.solve(gram - sums[:, :-1].T @ projections, of_slopes - of_effects @ projections)
        except np.linalg.LinAlgError:
            return None
        return np.append(step, solved[:, -1] - projections @ step)


def maximise_within(response: Response, groups: Groups) -> tuple[Within, float]:
    """The weighted regression at the maximum, and the deviance there."""
    model, family = response.model, response.family
    if family.edges:
        raise BetahatError(
            f"Absorbed effects need a link that always gives a valid mean, which {family.link.name} "
            f"does not. Use the {family.distribution.links[0]} link."
        )
    frame, average = model.frame, response.average
    codes = groups.codes(frame)
    preparations: list[Any] = [
        partial(tabulator, codes, groups.sizes, is_reused=True),
        partial(first_step, response, average),
    ]
    tabulate, guess = parallel.each(
        lambda job: job(), preparations, threaded=len(groups.stretches(len(frame))) > 1
    )
    first = regress_within(model, groups, lambda _: guess, tabulate)
    solution = first.solution
    kept = np.flatnonzero(solution.decomposition.kept)[1:]
    rows = WorkingRows(replace(model, encoder=first.encoder), solution.basis, keeps=False)
    columns = model.by_row(lambda run: rows.block(run).dense[kept], (len(kept),))
    more: dict[str, Any] = {
        "codes": codes,
        "tabulate": tabulate,
        "projections": np.zeros((len(first.levels), len(kept) + 1)),
    }
    likelihood = _AbsorbedLikelihood(rows, response, groups=groups, columns=columns, **more)
    is_first = np.arange(len(first.levels)) < groups.sizes[0]
    start = likelihood.at(
        np.append(solution.working[kept], first.levels + is_first * solution.working[0]), observed=True
    )
    if start.deviance == np.inf:
        level = family.link.eta(np.array([average])) - frame.full_offset.mean()
        start = likelihood.at(np.append(np.zeros(len(kept)), is_first * level), observed=True)
    if start.deviance == np.inf:
        raise ConvergenceError(
            f"No valid means were found from which to start. Use another link than {family.link.name}."
        )
    optimum = irls(likelihood, start, IMPLICIT)
    if (
        family.distribution.has_mass_at_ends
        and (moves := np.abs(model.by_row(partial(likelihood.change, optimum.last.step)))).max() > 0.1
    ):
        sizes = np.abs(optimum.last.step[: len(kept)]) * np.abs(columns).max(axis=1)
        names = [model.design.names[column] for column in kept[sizes > 1e-3]]
        raise ConvergenceError(
            f"There is separation: {listing(names) or 'some absorbed effects'} would be infinite, and "
            f"{np.count_nonzero(moves > 0.1):,} rows fitted exactly. Merge levels, or drop those terms."
        )
    eta = likelihood.eta(optimum.coefficients)

    def derivatives(run: slice) -> Floats:
        prior, mean = part(response.weights, run), family.link.mean(eta[run])
        return np.array(family.derivatives(response.y[run], prior, eta[run], mean))

    score, weights = model.by_row(derivatives, (2,))
    if weights.max() < WIDE_WEIGHTS * weights.min():
        # At the maximum, working residuals change no coefficient. An exact fit would take more passes.
        eta += score / weights
    target = eta - frame.full_offset, weights
    return regress_within(model, groups, lambda _: target, tabulate), optimum.deviance
