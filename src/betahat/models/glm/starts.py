"""Where the search for a generalised linear model's maximum begins."""

from collections.abc import Iterator

import numpy as np

from betahat.arrays import Floats, Ints
from betahat.errors import ConvergenceError
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.response import Response
from betahat.models.glm.working_rows import WorkingRows
from betahat.models.model import Model
from betahat.models.solve import Solution, least_squares
from betahat.solvers.families import Family
from betahat.solvers.newton import Point

# A large model starts from its fit to a sample: this share of the rows, but enough for each column.
_SAMPLE_SHARE = 1 / 24
_SAMPLE_ROWS_PER_COLUMN = 200
_SAMPLE_FROM_ROWS = 100_000
_SAMPLE_RUN = 16


class NoValidStart(ConvergenceError):
    """No coefficients were found that give every row a valid mean."""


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


def _level_starts(likelihood: Likelihood) -> Iterator[Floats]:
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
    offset = np.zeros(1) if model.frame.offset is None or not len(response.y) else model.frame.offset
    for shift in {offset.mean(), offset.min(), offset.max()}:
        yield (eta - shift) * ones


def starts(likelihood: Likelihood, coefficients: Floats) -> list[Point]:
    """The point at `coefficients` or a level one: the better or, if there may be several maxima, both."""
    points = [likelihood.at(coefficients, observed=True)]
    if points[0].deviance == np.inf or not likelihood.is_canonical:
        levels = (
            likelihood.at(likelihood.from_working(level), observed=True)
            for level in _level_starts(likelihood)
        )
        points.append(min(levels, key=lambda point: point.deviance))
    points = sorted((point for point in points if point.deviance < np.inf), key=lambda point: point.deviance)
    family = likelihood.family
    if not points:
        raise NoValidStart(
            f"No starting values were found at which the {family.link.name} link gives valid {family.name} "
            "means in every row. Pass start=, add an intercept, or use another link."
        )
    return points[:1] if family.is_concave else points


def sample_rows(rows: int, width: int) -> Ints | None:
    """The rows to which a large model is fitted first."""
    size = max(int(rows * _SAMPLE_SHARE), _SAMPLE_ROWS_PER_COLUMN * width)
    if rows < max(_SAMPLE_FROM_ROWS, 8 * size):
        return None
    # A short run from each stretch: runs are cheap to fetch, and their random places follow no period.
    runs = size // _SAMPLE_RUN
    stretch = rows // runs
    firsts = np.arange(runs) * stretch + np.random.default_rng(0).integers(stretch - _SAMPLE_RUN, size=runs)
    return (firsts[:, None] + np.arange(_SAMPLE_RUN)).reshape(-1)
