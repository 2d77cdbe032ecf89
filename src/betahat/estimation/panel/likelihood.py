"""A generalised linear model with absorbed effects: IRLS on the slopes and the effects together."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from betahat.errors import BetahatError, ConvergenceError, listing
from betahat.estimation.irls import IMPLICIT, Point, irls
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.panel.groups import Groups
from betahat.estimation.panel.within import Within, regress_within
from betahat.estimation.response import Response
from betahat.estimation.starts import first_step
from betahat.linalg.crossed import Crossed
from betahat.support.arrays import Floats, Ints

# Newton's method corrects an inexact step, so the effects in one are found only roughly.
_STEP_PRECISION = 1e-3


@dataclass(frozen=True, eq=False)
class _AbsorbedLikelihood(Likelihood):
    """Its coefficients are those of `columns`, and then the effects."""

    groups: Groups = field(kw_only=True)
    codes: list[Ints] = field(kw_only=True)
    columns: Floats = field(kw_only=True)
    # The columns' latest projections, from which the next start.
    projections: Floats = field(kw_only=True)

    def change(self, coefficients: Floats) -> Floats:
        slopes, effects = np.split(coefficients, [len(self.columns)])
        return slopes @ self.columns + self.groups.spread(self.codes, effects)

    def eta(self, coefficients: Floats) -> Floats:
        return self.change(coefficients) + self.model.frame.full_offset

    def at(self, coefficients: Floats, *, observed: bool) -> Point:
        family, y, prior = self.family, self.response.y, self.response.weights
        mean = family.link.mean(eta := self.eta(coefficients))
        deviance = family.deviance(y, prior, eta, mean)
        if not (deviance < np.inf and family.accepts(eta, mean.value)):
            return Point(coefficients, np.inf, coefficients, None, 0.0)
        score, weights = family.derivatives(y, prior, eta, mean)
        if not family.is_canonical:
            weights = family.curvature(y, eta, mean) * self.response.full_weights
        total = np.append(self.columns @ score, self.groups.sums(self.codes, score))
        return Point(coefficients, deviance, total, _Information(self, weights), float(weights.min()))


@dataclass(frozen=True, eq=False)
class _Information:
    likelihood: _AbsorbedLikelihood
    weights: Floats

    def solve(self, score: Floats) -> Floats | None:
        """Newton's step, with the effects eliminated."""
        groups, codes, columns = self.likelihood.groups, self.likelihood.codes, self.likelihood.columns
        of_slopes, of_effects = np.split(score, [len(columns)])
        crossed, weighted = Crossed.of(codes, groups.sizes, self.weights), columns * self.weights
        gram, start = weighted @ columns.T, self.likelihood.projections
        sums = np.column_stack([*(groups.sums(codes, x) for x in weighted), of_effects])
        pull = 2 * of_effects @ (of_effects / np.where(crossed.totals > 0, crossed.totals, np.inf))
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
    first = regress_within(model, groups, lambda _: first_step(response, average))
    solution = first.solution
    kept = np.flatnonzero(solution.decomposition.kept)[1:]
    rows = WorkingRows(replace(model, encoder=first.encoder), solution.basis, keeps=False)
    columns = model.by_row(lambda run: rows.block(run).dense[kept], (len(kept),))
    more: dict[str, Any] = {
        "codes": groups.codes(frame),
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
        and (moves := np.abs(likelihood.change(optimum.last.step))).max() > 0.1
    ):
        sizes = np.abs(optimum.last.step[: len(kept)]) * np.abs(columns).max(axis=1)
        names = [model.design.names[column] for column in kept[sizes > 1e-3]]
        raise ConvergenceError(
            f"There is separation: {listing(names) or 'some absorbed effects'} would be infinite, and "
            f"{np.count_nonzero(moves > 0.1):,} rows fitted exactly. Merge levels, or drop those terms."
        )
    eta = likelihood.eta(optimum.coefficients)
    target = eta - frame.full_offset, response.information(eta)
    return regress_within(model, groups, lambda _: target), optimum.deviance
