"""The search for the maximum of a likelihood of categories, and what separation makes of it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import BetahatError, ConvergenceError
from betahat.estimation.irls import Optimum, Subspace, irls
from betahat.estimation.least_squares import least_squares
from betahat.estimation.likelihood import WorkingRows
from betahat.estimation.starts import first_sample
from betahat.families.categorical import CategoricalFamily
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.models.categorical.likelihood import CategoricalLikelihood, Layout
from betahat.models.categorical.response import CategoricalResponse, level_weights
from betahat.support.arrays import Floats, Mask

# A direction whose information is below this share of the most that it could have has none.
_NO_INFORMATION = 1e-7
# With more rows, the last step is too short to change the information in its sixth digit.
_MANY_ROWS = 50_000


class Maximum(NamedTuple):
    layout: Layout
    # Under separation these lie so far out that the probabilities have reached their limits.
    working: Floats
    covariance: Floats
    # For each of the fit's coefficients, the sign of its infinity, or zero.
    infinite: Floats
    deviance: float
    iterations: int


def _likelihood(kind: type[Layout], family: CategoricalFamily, model: Model) -> CategoricalLikelihood:
    structure = least_squares(model, lambda part: (np.zeros(len(part.frame)), part.frame.weights))
    return _on(kind(family, structure), model)


def _on(layout: Layout, model: Model) -> CategoricalLikelihood:
    rows = WorkingRows(model, layout.structure.basis)
    return CategoricalLikelihood(layout, CategoricalResponse(model, layout.family), rows)


def _search(likelihood: CategoricalLikelihood, start: Floats | None = None) -> Optimum:
    layout, model = likelihood.layout, likelihood.rows.model
    if start is None:
        weights = np.array(list(level_weights(model, layout.family.levels).values()))
        start = layout.start(weights / weights.sum(), float(model.some_rows.frame.full_offset.mean()))
    if (point := likelihood.at(start, observed=True)).deviance == np.inf:
        raise ConvergenceError("Some row's level has probability zero at the start. Check the offset.")
    return irls(likelihood, point, Subspace(layout.free, np.pad(layout.metric, ((0, 1), (0, 0)))))


def _from_sample(kind: type[Layout], family: CategoricalFamily, model: Model) -> tuple[Layout, Floats] | None:
    """A warm start for a large model, if a sample of its rows determines every coefficient."""
    if (sample := first_sample(model)) is not None:
        with suppress(BetahatError):
            likelihood = replace(_likelihood(kind, family, sample), tolerance=1.0)
            found = _search(likelihood)
            if likelihood.layout.kept[:-1].all() and not found.last.is_slow:
                return likelihood.layout, found.coefficients
    return None


def maximise(kind: type[Layout], family: CategoricalFamily, model: Model) -> Maximum:
    with model.solving():
        sampled = _from_sample(kind, family, model)
        likelihood = _on(sampled[0], model) if sampled else _likelihood(kind, family, model)
        optimum, layout = _search(likelihood, sampled and sampled[1]), likelihood.layout
        point, free = optimum.last.point, layout.free
        if len(model.data) < _MANY_ROWS:
            point = likelihood.at(optimum.coefficients, observed=True)
        # In these coordinates, the information of a direction is at most about 1.
        whitening = invert_upper(r_factor(layout.metric[:, free])) if len(free) else np.empty((0, 0))
        shares, axes = np.linalg.eigh(
            whitening.T @ np.asarray(point.information)[np.ix_(free, free)] @ whitening
        )
        directions = np.zeros((len(point.coefficients), len(free)))
        directions[free] = whitening @ axes
        covariance = (directions / np.maximum(shares, 1e-14)) @ directions.T
        infinite: Floats = np.zeros(len(layout.owners))
        if optimum.last.is_slow and (is_flat := shares < _NO_INFORMATION).any():
            infinite = _infinite(likelihood, optimum, directions, is_flat)
    return Maximum(layout, optimum.coefficients, covariance, infinite, optimum.deviance, optimum.iterations)


def _larger(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.maximum(one, other))


def _infinite(
    likelihood: CategoricalLikelihood, optimum: Optimum, directions: Floats, is_flat: Mask
) -> Floats:
    """The signs of the infinite coefficients, from a direction that is shown to harm no row and help some.

    Such a direction proves separation (Albert and Anderson, 1984). It is sought among the flat ones.
    """
    layout, flat = likelihood.layout, directions[:, is_flat]
    metric = layout.metric

    def extremes(model: Model, direction: Floats) -> Floats:
        rows = WorkingRows(model, layout.structure.basis, keeps=False)
        y = CategoricalResponse(model, layout.family).codes

        def work(run: slice) -> Floats:
            margins = layout.margins(y[run], layout.eta(rows.block(run), direction, None))
            return np.array([-margins.min(initial=0.0), margins.max(initial=0.0)])

        return model.fold(work, _larger)

    for hint in (optimum.last.step, optimum.coefficients):
        direction = flat @ ((metric @ flat).T @ (metric @ hint))
        harm, gain = likelihood.rows.model.over(partial(extremes, direction=direction), _larger)
        if harm < 1e-5 * gain:
            sizes = np.linalg.norm(layout.to_model(flat), axis=1)
            is_infinite = sizes > 1e-5 * np.linalg.norm(layout.to_model(directions), axis=1)
            return np.asarray(np.copysign(is_infinite, layout.to_model(direction)))
    raise ConvergenceError(
        "The likelihood is flat in some direction, so the fit has no single maximum. "
        "Drop terms, or merge rare levels."
    )
