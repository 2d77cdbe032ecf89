"""Maximum likelihood for a generalised linear model: where to start, and what the search found."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import ConvergenceError, listing
from betahat.lazy import cached_property
from betahat.models.glm.climb import Climb, climb
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.response import Response
from betahat.models.glm.separation import Separation, Watch
from betahat.models.glm.working_rows import WorkingRows
from betahat.models.model import Model
from betahat.models.solve import Solution, least_squares
from betahat.solvers.families import Family
from betahat.solvers.newton import Point, Subspace

# A large model starts from its fit to a sample: this share of the rows, but enough for each column.
_SAMPLE_SHARE = 1 / 24
_SAMPLE_ROWS_PER_COLUMN = 200
_SAMPLE_FROM_ROWS = 100_000
_SAMPLE_RUN = 16


@dataclass(frozen=True, eq=False)
class Estimate:
    """Under separation, `overlap` is the estimate from the overlapping rows, and `top` is unfinished."""

    likelihood: Likelihood
    # Least squares with some positive weights. It fixes the working columns, and which are aliased.
    structure: Solution
    top: Climb
    separation: Separation | None = None
    overlap: "Estimate | None" = None

    @property
    def finite(self) -> "Estimate":
        return self.overlap or self

    @cached_property
    def coefficients(self) -> Floats:
        values = self.finite.structure.basis.to_model(self.finite.top.coefficients)[:-1]
        if self.separation is None:
            return values
        direction = self.separation.direction[:-1]
        return np.where(direction == 0, values, np.copysign(np.inf, direction))

    @cached_property
    def solution(self) -> Solution:
        """The weighted least squares problem at the maximum, with the expected information."""
        likelihood, top, basis = self.likelihood, self.top, self.structure.basis
        point, rows = top.last.point, len(likelihood.response.y)
        # The last step changes the information by a share of about `ratio`.
        is_close = 0 < top.last.ratio < 1e-7 or top.last.gain <= 1e-6 * likelihood.scales(top.deviance).enough
        with likelihood.model.solving():
            if not (likelihood.is_canonical and is_close):
                point = likelihood.at(top.coefficients, observed=False)
            model = basis.to_model(top.coefficients)
            if found := self.structure.decomposition.reweighted(point.information, rows):
                solution = replace(
                    self.structure, decomposition=found, working=top.coefficients, coefficients=model
                )
            else:
                eta = likelihood.eta(top.coefficients)
                weights = likelihood.information(eta)
                # Regressing X b on X gives b back, in working columns that suit these weights.
                solution = least_squares(likelihood.model, likelihood.rows.dot(top.coefficients), weights)
        return solution


def all_columns(structure: Solution) -> Subspace:
    kept = structure.decomposition.kept
    return Subspace(
        slice(-1) if structure.decomposition.rank == len(kept) - 1 else np.flatnonzero(kept),
        structure.decomposition.factor,
    )


def estimate(model: Model, family: Family, response: Response, start: Floats | None = None) -> Estimate:
    """Fit from `start`, which is over the model's columns, or else from the data."""
    with model.solving():
        if start is None and (sampled := _from_sample(model, family, response)):
            likelihood = Likelihood(WorkingRows(model, sampled.structure.basis), family, response)
            if (point := likelihood.at(sampled.top.coefficients, observed=True)).deviance < np.inf:
                return _search(likelihood, sampled.structure, point)
        likelihood, structure = set_up(model, family, response)
        if start is None:
            return _search(likelihood, structure, best_start(likelihood, structure.working))
        given = np.where(structure.decomposition.kept, np.append(start, 0.0), 0.0)
        point = likelihood.at(structure.basis.to_working(given), observed=True)
        if point.deviance == np.inf:
            raise ConvergenceError(f"start gives means that the {family.name} family cannot have.")
        return _search(likelihood, structure, point)


def re_estimate(earlier: Estimate, model: Model, response: Response) -> Estimate:
    """Fit another response in the same rows, reusing their encoding and starting from the earlier fit."""
    likelihood = Likelihood(earlier.likelihood.rows, earlier.likelihood.family, response)
    if earlier.separation is None and not earlier.top.on_edge:
        with model.solving():
            point = likelihood.at(earlier.top.coefficients, observed=True)
            # From far away the data are the better guide, and the likelihood may have several maxima.
            if point.deviance <= 2 * earlier.top.deviance:
                return _search(likelihood, earlier.structure, point)
    return estimate(model, likelihood.family, response)


def set_up(model: Model, family: Family, response: Response) -> tuple[Likelihood, Solution]:
    with model.solving():
        structure = _first_step(model, family, response)
    return Likelihood(WorkingRows(model, structure.basis), family, response), structure


def _first_step(model: Model, family: Family, response: Response) -> Solution:
    """Reweighted least squares at means that are close to the responses."""
    y, link = response.y, family.link
    guess = family.distribution.first_guess(y, response.full_weights, response.average)
    eta = link.eta(guess)
    if (unusable := ~np.isfinite(eta) | (link.needs_positive_eta & (eta == 0))).any():
        eta = np.where(unusable, link.eta(np.array([np.abs(y).mean() / 10 or 1.0])), eta)
    score, information = family.derivatives(y, response.weights, eta, link.mean(eta))
    working = eta + np.where(unusable, 0.0, score / information)
    return least_squares(
        model, working if model.frame.offset is None else working - model.frame.offset, information
    )


def level_starts(likelihood: Likelihood) -> Iterator[Floats]:
    """Coefficients that give about the same mean to every row."""
    model, family, response = likelihood.model, likelihood.family, likelihood.response
    ones = np.eye(1, model.design.width + 1)[0]
    if not model.design.terms.intercept:
        ones = likelihood.rows.basis.to_working(
            least_squares(model, np.ones(len(response.y)), None).coefficients
        )
    guess = family.distribution.first_guess(
        np.array([response.average]), response.full_weights.sum(keepdims=True), 0.0
    )
    inside = family.distribution.low < response.average < family.distribution.high
    eta = family.link.eta(np.array([response.average]) if inside else guess)[0]
    offset = np.zeros(1) if model.frame.offset is None else model.frame.offset
    for shift in {offset.mean(), offset.min(), offset.max()}:
        yield (eta - shift) * ones


def best_start(likelihood: Likelihood, coefficients: Floats) -> Point:
    """The point at `coefficients`, or a level one if those are invalid or, where it matters, worse."""
    best = likelihood.at(coefficients, observed=True)
    if best.deviance == np.inf or not likelihood.is_canonical:
        levels = (likelihood.at(level, observed=True) for level in level_starts(likelihood))
        best = min(best, *levels, key=lambda point: point.deviance)
    if best.deviance == np.inf:
        family = likelihood.family
        raise ConvergenceError(
            f"No starting values were found at which the {family.link.name} link gives valid {family.name} "
            "means in every row. Pass start=, add an intercept, or use another link."
        )
    return best


def _from_sample(model: Model, family: Family, response: Response) -> Estimate | None:
    """The fit to a sample of a large model's rows, if it determines every coefficient."""
    rows, width = len(response.y), model.design.width
    size = max(int(rows * _SAMPLE_SHARE), _SAMPLE_ROWS_PER_COLUMN * width)
    if rows < max(_SAMPLE_FROM_ROWS, 8 * size):
        return None
    # A short run from each stretch: runs are cheap to fetch, and their random places follow no period.
    runs = size // _SAMPLE_RUN
    stretch = rows // runs
    starts = np.arange(runs) * stretch + np.random.default_rng(0).integers(stretch - _SAMPLE_RUN, size=runs)
    sample: Ints = (starts[:, None] + np.arange(_SAMPLE_RUN)).reshape(-1)
    model, response = model.subset(sample), response.subset(sample)
    likelihood, structure = set_up(model, family, response)
    if structure.decomposition.rank < width:
        return None
    likelihood = replace(likelihood, tolerance=1.0)
    try:
        top = climb(likelihood, best_start(likelihood, structure.working), all_columns(structure))
    except ConvergenceError:
        return None
    return None if top.last.is_slow or top.on_edge else Estimate(likelihood, structure, top)


def _search(likelihood: Likelihood, structure: Solution, start: Point) -> Estimate:
    watch = Watch(likelihood, structure)
    top = climb(likelihood, start, all_columns(structure), watch)
    if watch.found is None:
        if top.last.is_slow and not likelihood.family.distribution.is_discrete:
            _refuse_runaway(likelihood, structure, top)
        found = Estimate(likelihood, structure, top)
        if likelihood.rows.is_large:  # Finish with the encoded rows before they go.
            _ = found.solution
            likelihood.rows.rest()
        return found
    likelihood.rows.rest()
    rest = likelihood.subset(np.flatnonzero(watch.found.limits(likelihood.model) == 0))
    inner = estimate(rest.model, rest.family, rest.response)
    separation = (
        watch.found if inner.separation is None else watch.found.then(inner.separation, likelihood.model)
    )
    return Estimate(likelihood, structure, top, separation, inner.finite)


def _refuse_runaway(likelihood: Likelihood, structure: Solution, top: Climb) -> None:
    """The deviance can level off while some means still head for zero or infinity."""
    mean = likelihood.family.link.mean(likelihood.eta(top.coefficients))
    moves = np.abs(likelihood.rows.dot(top.last.step) * mean.slope / mean.value)
    if likelihood.family.link.name != "identity" and moves.max() > 0.05:
        sizes = np.abs(structure.basis.to_model(top.last.step) * structure.decomposition.spread)[:-1]
        names = likelihood.model.design.named(sizes > 1e-3 * sizes.max())
        raise ConvergenceError(
            f"The fit does not converge: {listing(names)} "
            f"would grow without limit, because the {likelihood.family.link.name} link cannot reach the "
            "mean of some rows. Use another link."
        )
