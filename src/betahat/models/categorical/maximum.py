"""The search for the maximum of a likelihood of categories."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import BetahatError, ConvergenceError, DataError
from betahat.estimation.irls import MOST_ITERATIONS, Optimum, Point, Stuck, Subspace, irls
from betahat.estimation.least_squares import least_squares
from betahat.estimation.likelihood import WorkingRows
from betahat.estimation.starts import first_sample
from betahat.estimation.wild_rows import find_wild_rows
from betahat.families.categorical import CategoricalFamily
from betahat.linalg.factorize import invert_upper, r_factor
from betahat.models.categorical.likelihood import CategoricalLikelihood, Layout
from betahat.models.categorical.response import CategoricalResponse, level_weights
from betahat.models.categorical.separation import infinite_signs
from betahat.support.arrays import Array, Floats

# A direction whose information is below this share of the most that it could have has none.
_NO_INFORMATION = 1e-7
# The same under the cauchit link, which can leave little in a direction that is finite.
_STALLED = 1e-13
# To go farther still would cost the finite estimates digits.
_FARTHER = 300.0
# Far beyond the linear predictor at which a row's probabilities have reached their limits.
_WILD = 1e3
# A value this many median deviations out can leave the other rows `_NO_INFORMATION`.
_SWAMPING = 1e3
# With more rows, the last step is too short to change the information in its sixth digit.
_MANY_ROWS = 50_000


class Maximum(NamedTuple):
    layout: Layout
    # Under separation these lie so far out that the probabilities have reached their limits.
    working: Floats
    covariance: Floats
    # For each of the fit's coefficients, the sign of its infinity: zero if it is finite, NaN if undetermined.
    infinite: Floats
    deviance: float
    iterations: int
    # Whether some direction has lost its information. It is not saved.
    is_flat: bool = False


def _likelihood(kind: type[Layout], family: CategoricalFamily, model: Model) -> CategoricalLikelihood:
    structure = least_squares(model, lambda part: (np.zeros(len(part.frame)), part.frame.weights))
    return _on(kind(family, structure), model)


def _on(layout: Layout, model: Model) -> CategoricalLikelihood:
    rows = WorkingRows(model, layout.structure.basis)
    return CategoricalLikelihood(layout, CategoricalResponse(model, layout.family), rows)


def _subspace(layout: Layout, span: Array) -> Subspace:
    # A solution's triangle ends in a row for the response.
    return Subspace(span, np.vstack([layout.metric, np.zeros(len(layout.metric))]))


def _search(likelihood: CategoricalLikelihood, start: Floats | None = None) -> Optimum:
    layout, model = likelihood.layout, likelihood.rows.model
    if start is None:
        weights = np.array(list(level_weights(model, layout.family.levels).values()))
        start = layout.start(weights / weights.sum(), float(model.some_rows.frame.full_offset.mean()))
    if (point := likelihood.at(start, observed=True)).deviance == np.inf:
        raise ConvergenceError("Some row's level has probability zero at the start. Check the offset.")
    return irls(likelihood, point, _subspace(layout, layout.free))


def _from_sample(kind: type[Layout], family: CategoricalFamily, model: Model) -> tuple[Layout, Floats] | None:
    """A warm start for a large model, if a sample of its rows determines every coefficient."""
    if (sample := first_sample(model)) is not None:
        with suppress(BetahatError):
            likelihood = replace(_likelihood(kind, family, sample), tolerance=1.0)
            found = _search(likelihood)
            if likelihood.layout.kept[:-1].all() and not found.last.is_slow:
                return likelihood.layout, found.coefficients
    return None


def _axes(layout: Layout, point: Point) -> tuple[Floats, Floats]:
    """The information of each principal direction, as a share of the most possible; and those directions."""
    free = layout.free
    whitening = invert_upper(r_factor(layout.metric[:, free])) if len(free) else np.empty((0, 0))
    shares, axes = np.linalg.eigh(whitening.T @ np.asarray(point.information)[free][:, free] @ whitening)
    directions = np.zeros((len(point.coefficients), len(free)))
    directions[free] = whitening @ axes
    return shares, directions


def _beyond(likelihood: CategoricalLikelihood, point: Point) -> Optimum | None:
    """The fit far out along the directions that have lost their information, if it is no worse there.

    Cauchy tails near their limits so slowly that rounding stalls the search, at probabilities of about 1e-6.
    """
    shares, directions = _axes(likelihood.layout, point)
    if (is_flat := shares < _STALLED).any():
        outward = likelihood.layout.projected(directions[:, is_flat], point.coefficients)
        start = likelihood.at(point.coefficients + _FARTHER * outward, observed=True)
        with suppress(ConvergenceError):
            found = irls(likelihood, start, _subspace(likelihood.layout, directions[:, ~is_flat]))
            if found.deviance <= point.deviance * (1 + 1e-8):
                return found._replace(last=found.last._replace(step=outward, ratio=1.0))
    return None


def _cauchit_search(likelihood: CategoricalLikelihood, start: Floats | None) -> Optimum:
    try:
        optimum = _search(likelihood, start)
    except Stuck as stuck:
        if far := _beyond(likelihood, likelihood.at(stuck.coefficients, observed=True)):
            return far._replace(iterations=MOST_ITERATIONS + far.iterations)
        raise
    return _beyond(likelihood, optimum.last.point) or optimum


def _covariance(shares: Floats, directions: Floats) -> Floats:
    return np.asarray((directions / np.maximum(shares, 1e-14)) @ directions.T)


def _tamed(likelihood: CategoricalLikelihood, working: Floats) -> Maximum | None:
    """An ordinary maximum that rows with wild linear predictors have hidden, if there is one.

    Those rows have no information, but swamp their columns, which then seem to have none either. So the
    search is made again, in working columns that suit the other rows.
    """
    layout, model = likelihood.layout, likelihood.rows.model

    def wildness(part: Model) -> Floats:
        rows = WorkingRows(part, layout.structure.basis, keeps=False)
        return part.by_row(lambda run: np.abs(layout.eta(rows.block(run), working, None)).max(axis=0) / _WILD)

    def target(part: Model) -> tuple[Floats, Floats]:
        weights = 1.0 if part.frame.weights is None else part.frame.weights
        return np.zeros(len(part.frame)), weights / np.maximum(wildness(part), 1.0) ** 2

    if model.largest(wildness) > 10:
        with suppress(ConvergenceError):
            tamed = _on(new := replace(layout, structure=least_squares(model, target)), model)
            found = _search(tamed)
            shares, directions = _axes(new, tamed.at(found.coefficients, observed=True))
            if (
                np.array_equal(new.kept, layout.kept)
                and shares[0] > _NO_INFORMATION
                and not found.last.is_slow
            ):
                covariance, infinite = _covariance(shares, directions), np.zeros(len(new.owners))
                return Maximum(
                    new, found.coefficients, covariance, infinite, found.deviance, found.iterations
                )
    return None


def maximise(kind: type[Layout], family: CategoricalFamily, model: Model) -> Maximum:
    """A failure or a flat direction that the tame rows alone do not have comes from the wild ones."""
    try:
        found = _maximum(kind, family, model)
        if not found.is_flat or (wild := find_wild_rows(model, _SWAMPING)) is None:
            return found
    except ConvergenceError:
        if (wild := find_wild_rows(model, _SWAMPING)) is None:
            raise
        found = None
    try:
        tame = _maximum(kind, family, model.where(wild.are_tame))
    except DataError:  # Some level has only wild rows.
        is_spurious = False
    else:
        if _fits_all(tame, model):
            return tame
        is_finite = (tame.infinite == 0) & tame.layout.kept[tame.layout.owners]
        is_spurious = bool(found and found.infinite[is_finite].any())
    if found is None or is_spurious or find_wild_rows(model):
        raise ConvergenceError(wild.message)
    return found


def _fits_all(tame: Maximum, model: Model) -> bool:
    """The maximum of some rows is that of all, if it fits the others exactly and they add no column."""
    layout = tame.layout
    with model.solving():
        whole = _on(layout, model)
        lost = whole.at(tame.working, observed=True).deviance - tame.deviance
        return lost <= 10 * whole.tolerances(tame.deviance).enough + 1e-12 * tame.deviance and np.array_equal(
            layout.kept, _likelihood(type(layout), layout.family, model).layout.kept
        )


def _maximum(kind: type[Layout], family: CategoricalFamily, model: Model) -> Maximum:
    is_cauchit = family.link.name == "cauchit"
    with model.solving():
        sampled = _from_sample(kind, family, model)
        likelihood = _on(sampled[0], model) if sampled else _likelihood(kind, family, model)
        try:
            optimum = (_cauchit_search if is_cauchit else _search)(likelihood, sampled and sampled[1])
        except Stuck as stuck:
            if tamed := _tamed(likelihood, stuck.coefficients):
                return tamed
            raise
        layout, point = likelihood.layout, optimum.last.point
        if len(model.data) < _MANY_ROWS:
            point = likelihood.at(optimum.coefficients, observed=True)
        shares, directions = _axes(layout, point)
        if (has_lost := bool((shares < _NO_INFORMATION).any())) and (
            tamed := _tamed(likelihood, optimum.coefficients)
        ):
            return tamed
        infinite: Floats = np.zeros(len(layout.owners))
        if optimum.last.is_slow and (is_flat := shares < (_STALLED if is_cauchit else _NO_INFORMATION)).any():
            infinite = infinite_signs(likelihood, optimum, directions, is_flat)
    covariance = _covariance(shares, directions)
    return Maximum(
        layout, optimum.coefficients, covariance, infinite, optimum.deviance, optimum.iterations, has_lost
    )
