"""Where the search for a generalised linear model's maximum begins."""

from collections.abc import Iterator

import numpy as np

from betahat.design.model import Model
from betahat.design.streams.stream import Stream
from betahat.errors import ConvergenceError, worded
from betahat.estimation.irls import Point
from betahat.estimation.least_squares import Solution, least_squares
from betahat.estimation.likelihood import Likelihood, WorkingRows
from betahat.estimation.response import Response
from betahat.estimation.wild_rows import WildRows
from betahat.support.arrays import Floats, Mask

# A large model starts from its fit to a sample: this share of the rows, but enough for each column.
_SAMPLE_SHARE = 1 / 24
# Amounts that are often zero and else skewed say less in each row.
_SKEWED_SHARE = 1 / 9.6
_SAMPLE_ROWS_PER_COLUMN = 200
_SAMPLE_FROM_ROWS = 100_000
_MOST_SAMPLE_ROWS = 1_000_000
_SAMPLE_RUN = 16
# A row is wild if its squared Mahalanobis distance is this many times the mean.
_WILD = 20.0


class NoValidStart(ConvergenceError):
    """No coefficients were found that give every row a valid mean."""


def set_up(
    response: Response, *, recode: bool = False, held: Mask | None = None, wild: WildRows | None = None
) -> tuple[Likelihood, Solution]:
    """Any `wild` rows have no say in the working columns or in the first step, unless a column needs them."""
    average = response.average

    def regress(rows: Model) -> Solution:
        return least_squares(
            rows, lambda part: first_step(response.on(part), average), recode=recode, held=held
        )

    structure = regress(response.model)
    if wild:
        tame = regress(response.model.where(wild.are_tame))
        structure = tame if tame.decomposition.rank >= structure.decomposition.rank else structure
    return Likelihood(WorkingRows(response.model, structure.basis), response), structure


def first_step(
    response: Response, average: float, means: Floats | None = None
) -> tuple[Floats, Floats | None]:
    """The working response and weights at `means`, or at some that are close to the responses."""
    y, family, offset = response.y, response.family, response.model.frame.offset
    if family.is_linear:
        return y if offset is None else y - offset, response.weights
    link = family.link
    eta = link.eta(
        family.distribution.first_guess(y, response.full_weights, average) if means is None else means
    )
    unusable = ~np.isfinite(eta)
    if link.needs_positive_eta:
        unusable |= eta == 0
    if np.count_nonzero(unusable):
        eta = np.where(unusable, link.eta(np.array([np.abs(y).mean() / 10 or 1.0])), eta)
    score, information = family.derivatives(y, response.weights, eta, link.mean(eta))
    step = score / information
    step[unusable] = 0.0
    working = eta + step
    return working if offset is None else working - offset, information


def _typical_offsets(model: Model) -> set[float]:
    def work(part: Model) -> list[Floats]:
        offset = part.frame.offset
        return [np.zeros(3) if offset is None else np.array([offset.sum(), offset.min(), offset.max()])]

    if not len(model.data) or model.some_rows.frame.offset is None:
        return {0.0}
    sums, lows, highs = np.transpose(model.over(work, list.__iadd__, predictors=False))
    return {sums.sum() / len(model.data), lows.min(), highs.max()}


def _level_starts(likelihood: Likelihood) -> Iterator[Floats]:
    """Coefficients that give about the same mean to every row."""
    model, family, response = likelihood.model, likelihood.family, likelihood.response
    ones = np.eye(1, model.design.width + 1)[0]
    if not model.design.terms.intercept:
        nearest = least_squares(model, lambda part: (np.ones(len(part.frame)), None))
        ones = likelihood.rows.basis.to_working(nearest.coefficients)
    average = np.array([response.average])
    guess = family.distribution.first_guess(average, np.array([response.totals.weight]), 0.0)
    inside = family.distribution.low < response.average < family.distribution.high
    eta = family.link.eta(average if inside else guess)[0]
    for shift in _typical_offsets(model):
        yield (eta - shift) * ones


def starts(likelihood: Likelihood, coefficients: Floats) -> list[Point]:
    """The point at `coefficients` or a level one: the better or, if there may be several maxima, both."""
    points = [likelihood.at(coefficients, observed=True)]
    if points[0].deviance == np.inf or not likelihood.family.is_canonical:
        levels = (
            likelihood.at(likelihood.from_working(level), observed=True)
            for level in _level_starts(likelihood)
        )
        points.append(min(levels, key=lambda point: point.deviance))
    elif points[0].deviance < np.inf:
        return points
    points = sorted((point for point in points if point.deviance < np.inf), key=lambda point: point.deviance)
    family = likelihood.family
    if not points:
        raise NoValidStart(
            f"No starting values were found at which the {family.link.name} link gives valid {family.name} "
            f"means in every row. Pass {worded('start=', '--start')}, add an intercept, or use another link."
        )
    return points[:1] if family.is_concave else points


def without_outliers(likelihood: Likelihood, structure: Solution) -> list[Point]:
    """A start that ignores rows with wild predictors, if there are any. One can make a false maximum."""
    response, basis = likelihood.response, likelihood.rows.basis
    form = basis.layout.quadratic_form(structure.unscaled_covariance)
    wild = _WILD * structure.decomposition.rank / (structure.total_weight or 1.0)
    tame = likelihood.model.where(lambda part: likelihood.on(part).rows.quadratic(form) <= wild)
    if not 0 < len(tame.data) < len(likelihood.model.data):
        return []
    first = least_squares(tame, lambda part: first_step(response.on(part), response.average))
    point = likelihood.at(basis.to_working(first.coefficients * structure.decomposition.kept), observed=True)
    return [point] if point.deviance < np.inf else []


def sample_share(response: Response) -> float:
    distribution = response.family.distribution
    return _SKEWED_SHARE if distribution.has_mass_at_ends and not distribution.is_discrete else _SAMPLE_SHARE


def first_sample(model: Model, share: float = _SAMPLE_SHARE) -> Model | None:
    """The rows to which a large model is fitted first."""
    rows = len(model.data)
    size = max(min(int(rows * share), _MOST_SAMPLE_ROWS), _SAMPLE_ROWS_PER_COLUMN * model.design.width)
    if rows < max(_SAMPLE_FROM_ROWS, 8 * size):
        return None
    if isinstance(model.data, Stream):
        return model.with_frame(model.data.sample(size, 0))
    # A short run from each stretch: runs are cheap to fetch, and their random places follow no period.
    runs = size // _SAMPLE_RUN
    stretch = rows // runs
    firsts = np.arange(runs) * stretch + np.random.default_rng(0).integers(stretch - _SAMPLE_RUN, size=runs)
    return model.subset((firsts[:, None] + np.arange(_SAMPLE_RUN)).reshape(-1))
