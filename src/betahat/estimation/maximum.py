"""Maximum likelihood for a generalised linear model: where to start, and what the search found."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError, listing
from betahat.estimation.irls import Iterate, Optimum, Point, Stuck, Subspace, irls
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.response import Response
from betahat.estimation.separation import Separation, SeparationWatch
from betahat.estimation.starts import first_sample, sample_share, set_up, starts, without_outliers
from betahat.support.arrays import Floats
from betahat.support.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Maximum:
    """Under separation, `overlap` is the estimate from the overlapping rows, and `optimum` is unfinished."""

    likelihood: Likelihood
    # Least squares with some positive weights. It fixes the working columns, and which are aliased.
    structure: Solution
    optimum: Optimum
    separation: Separation | None = None
    overlap: "Maximum | None" = None
    # The point at the maximum with the expected information, if the search ended with that.
    expected: Point | None = None

    @property
    def finite(self) -> "Maximum":
        return self.overlap or self

    @property
    def is_plain(self) -> bool:
        """Whether the maximum is an ordinary one, and so a good start for similar fits."""
        return not (self.separation or self.optimum.on_edge or self.optimum.last.is_slow)

    @cached_property
    def coefficients(self) -> Floats:
        """Those of the model's columns in the overlapping rows."""
        return self.finite.structure.basis.to_model(self.finite.optimum.coefficients)

    @cached_property
    def pearson(self) -> float:
        """Pearson's statistic."""
        at = self.optimum.coefficients
        with self.likelihood.model.solving():
            return float(
                self.likelihood.over(
                    lambda part: np.sum(part.response.pearson(part.eta(at)) ** 2), operator.add
                )
            )

    @cached_property
    def solution(self) -> Solution:
        """The weighted least squares problem at the maximum, with the expected information."""
        likelihood, optimum, basis = self.likelihood, self.optimum, self.structure.basis
        point, rows = optimum.last.point, len(likelihood.model.data)
        # The last step changes the information by a share of about `ratio`. A pass over few rows is cheap.
        is_close = (
            rows > 100_000 and 0 < optimum.last.ratio < 1e-7
        ) or optimum.last.gain <= 1e-6 * likelihood.tolerances(optimum.deviance).enough
        with likelihood.model.solving():
            if not (likelihood.family.is_canonical and is_close):
                point = self.expected or likelihood.at(optimum.coefficients, observed=False)
            model = basis.to_model(optimum.coefficients)
            if found := self.structure.decomposition.reweighted(point.information, rows):
                solution = Solution(found, optimum.coefficients, model, self.structure.total_weight)
            else:
                solution = _weighted_anew(likelihood, optimum.coefficients, 0.0)
        return solution


def all_columns(structure: Solution) -> Subspace:
    kept = structure.decomposition.kept
    return Subspace(
        slice(-1) if structure.decomposition.rank == len(kept) - 1 else np.flatnonzero(kept),
        structure.decomposition.system,
    )


def maximise(response: Response, start: Floats | None = None) -> Maximum:
    """Fit from `start`, which is over the model's columns, or else from the data."""
    return finished(search(response, start))


def maximise_again(earlier: Maximum, response: Response) -> Maximum:
    """Fit another response in the same rows, reusing their encoding and starting from the earlier fit."""
    return finished(resume(earlier, response))


def finished(found: Maximum) -> Maximum:
    """Finish with the encoded rows, and let them go."""
    if (rows := found.finite.likelihood.rows).is_large:
        _ = found.finite.solution, found.likelihood.family.estimates_dispersion and found.finite.pearson
        rows.release()
    return found


def search(response: Response, start: Floats | None = None) -> Maximum:
    """As `maximise`, but the rows stay encoded for the next search."""
    model, family = response.model, response.family
    with model.solving():
        if start is None and (sampled := from_sample(response)):
            likelihood = Likelihood(WorkingRows(model, sampled.structure.basis), response)
            if (point := likelihood.at(sampled.optimum.coefficients, observed=True)).deviance < np.inf:
                return _search(likelihood, sampled.structure, point)
        likelihood, structure = set_up(response, recode=True)
        if start is None:
            return _best_search(likelihood, structure)
        given = np.where(structure.decomposition.kept, np.append(start, 0.0), 0.0)
        point = likelihood.at(structure.basis.to_working(given), observed=True)
        if point.deviance == np.inf:
            raise ConvergenceError(f"start gives means that the {family.name} family cannot have.")
        return _search(likelihood, structure, point)


def resume(earlier: Maximum, response: Response) -> Maximum:
    """As `maximise_again`, but the rows stay encoded for the next search."""
    likelihood = Likelihood(earlier.likelihood.rows, response)
    if earlier.is_plain and likelihood.family.is_concave:
        with response.model.solving():
            point = likelihood.at(earlier.optimum.coefficients, observed=True)
            if point.deviance <= 2 * earlier.optimum.deviance:  # From far away the data are the better guide.
                return _search(likelihood, earlier.structure, point)
    return search(response)


def from_sample(response: Response) -> Maximum | None:
    """The fit to a sample of a large model's rows, if it determines every coefficient."""
    if (sample := first_sample(response.model, sample_share(response))) is None:
        return None
    likelihood, structure = set_up(response.on(sample), recode=True)
    if structure.decomposition.rank < sample.design.width:
        return None
    try:
        found = _best_search(replace(likelihood, tolerance=1.0), structure, rough=True)
    except ConvergenceError:
        return None
    return found if found.is_plain else None


def _best_search(likelihood: Likelihood, structure: Solution, *, rough: bool = False) -> Maximum:
    found, failure = [], None
    points = starts(likelihood, structure.working)
    if not likelihood.family.is_concave:
        points += without_outliers(likelihood, structure)
    for point in points:
        try:
            if rough:
                found.append(Maximum(likelihood, structure, irls(likelihood, point, all_columns(structure))))
            else:
                found.append(_search(likelihood, structure, point))
        except ConvergenceError as error:
            failure = error
    if failure and not found:
        raise failure
    return found[0] if len(found) == 1 else min(found, key=lambda one: one.finite.optimum.deviance)


def _climb(
    likelihood: Likelihood, start: Point, subspace: Subspace, watch: SeparationWatch
) -> tuple[Optimum, Point | None]:
    """IRLS. On many rows, one pass both confirms the maximum and gives the expected information there."""
    family = likelihood.family
    can_share = len(likelihood.model.data) > 100_000 and family.is_self_concordant and not family.is_canonical

    def lands(last: Iterate) -> bool:
        return 0 < last.gain * last.ratio**2 <= 1e-4 * likelihood.tolerances(last.point.deviance).enough

    optimum = irls(likelihood, start, subspace, lambda last: watch(last) or (can_share and lands(last)))
    if optimum.last.converged or watch.found:
        return optimum, None
    point = likelihood.at(optimum.coefficients, observed=False)
    if point.deviance < np.inf and (step := subspace.solve(point, check=False)) is not None:
        # A gain below every row's information also rules out separation.
        enough = min(1e-3 * likelihood.tolerances(point.deviance).enough, 0.01 * point.least_row_information)
        if abs(point.score @ step) < enough:
            return optimum._replace(deviance=point.deviance), point
    onward = likelihood.at(optimum.coefficients, observed=True) if point.deviance < np.inf else start
    rest = irls(likelihood, onward, subspace, watch)
    return rest._replace(iterations=optimum.iterations + rest.iterations), None


def _search(likelihood: Likelihood, structure: Solution, start: Point, rebasings: int = 3) -> Maximum:
    watch = SeparationWatch(likelihood, structure)
    try:
        optimum, expected = _climb(likelihood, start, all_columns(structure), watch)
    except Stuck as stuck:
        # The weights may have drifted so far that the working columns no longer suit them.
        reached = stuck.coefficients
        heaviest = likelihood.largest(lambda part: part.response.information(part.eta(reached)))
        if not (rebasings and np.isfinite(heaviest)):
            raise
        new = _weighted_anew(likelihood, reached, 1e-18 * heaviest)
        likelihood = replace(likelihood, rows=WorkingRows(likelihood.model, new.basis))
        point = likelihood.at(new.working, observed=True)
        if new.decomposition.rank != structure.decomposition.rank or point.deviance == np.inf:
            raise
        return _search(likelihood, new, point, rebasings - 1)
    if watch.found is None:
        if optimum.last.is_slow and not optimum.on_edge:
            if rebasings and (onward := _past_wild_rows(likelihood, structure, optimum)):
                return _search(*onward, rebasings - 1)
            if not likelihood.family.distribution.is_discrete:
                _refuse_runaway(likelihood, structure, optimum)
        return Maximum(likelihood, structure, optimum, expected=expected)
    likelihood.rows.release()
    inner = search(likelihood.response.on(likelihood.model.where(watch.found.overlaps)))
    separation = (
        watch.found if inner.separation is None else watch.found.then(inner.separation, likelihood.model)
    )
    return Maximum(likelihood, structure, optimum, separation, inner.finite)


def _past_wild_rows(
    likelihood: Likelihood, structure: Solution, optimum: Optimum
) -> tuple[Likelihood, Solution, Point] | None:
    """The fit to the rows that the last step left still, if it is a better start for all the rows.

    A row with a huge value holds nearly all the information until it is fitted exactly. The gains on the
    way there are so small that the search seems to have converged.
    """
    if not likelihood.family.distribution.has_mass_at_ends:
        return None
    step, response = optimum.last.step, likelihood.response
    still = likelihood.model.where(lambda part: np.abs(likelihood.on(part).rows.dot(step)) < 0.01)
    if not 0 < len(still.data) < len(likelihood.model.data):
        return None
    try:
        inner = search(response.on(still))
    except ConvergenceError:
        return None
    if inner.separation or inner.structure.decomposition.rank != structure.decomposition.rank:
        return None
    whole = replace(likelihood, rows=WorkingRows(likelihood.model, inner.structure.basis))
    point = whole.at(inner.optimum.coefficients, observed=True)
    return (whole, inner.structure, point) if point.deviance < optimum.deviance else None


def _weighted_anew(likelihood: Likelihood, coefficients: Floats, least_weight: float) -> Solution:
    """Regressing X b on X gives b back, in working columns that suit the weights at b."""

    def target(part: Model) -> tuple[Floats, Floats]:
        local = likelihood.on(part)
        return local.rows.dot(coefficients), np.maximum(
            local.response.information(local.eta(coefficients)), least_weight
        )

    return least_squares(likelihood.model, target)


def _refuse_runaway(likelihood: Likelihood, structure: Solution, optimum: Optimum) -> None:
    """The deviance can level off while some means still head for zero or infinity."""

    def moves(part: Likelihood) -> Floats:
        mean = part.family.link.mean(part.eta(optimum.coefficients))
        return np.abs(part.rows.dot(optimum.last.step) * mean.slope / mean.value)

    if likelihood.family.link.name != "identity" and likelihood.largest(moves) > 0.05:
        sizes = np.abs(structure.basis.to_model(optimum.last.step) * structure.decomposition.spread)[:-1]
        names = likelihood.model.design.named(sizes > 1e-3 * sizes.max())
        raise ConvergenceError(
            f"The fit does not converge: {listing(names)} "
            f"would grow without limit, because the {likelihood.family.link.name} link cannot reach the "
            "mean of some rows. Use another link."
        )
