"""The search for the maximum of a likelihood of categories, and what separation makes of it."""

from contextlib import suppress
from dataclasses import replace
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
# For each flat direction, how many margins may be gathered to settle one sign.
_MOST_MARGINS = 50


class Maximum(NamedTuple):
    layout: Layout
    # Under separation these lie so far out that the probabilities have reached their limits.
    working: Floats
    covariance: Floats
    # For each of the fit's coefficients, the sign of its infinity: zero if it is finite, NaN if undetermined.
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
    return irls(likelihood, point, Subspace(layout.free, np.vstack([layout.metric, 0 * start])))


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


class _Effect(NamedTuple):
    """What a direction of the coefficients does to the rows' margins."""

    harm: float
    gain: float
    # The gradient of the margin that is harmed most.
    worst: Floats

    @property
    def is_harmless(self) -> bool:
        return self.harm < 1e-5 * self.gain

    def merged(self, other: "_Effect") -> "_Effect":
        return (self if self.harm >= other.harm else other)._replace(gain=max(self.gain, other.gain))


def _effect(likelihood: CategoricalLikelihood, direction: Floats) -> _Effect:
    layout = likelihood.layout

    def on_part(model: Model) -> _Effect:
        rows = WorkingRows(model, layout.structure.basis, keeps=False)
        y = CategoricalResponse(model, layout.family).codes

        def work(run: slice) -> _Effect:
            block = rows.block(run)
            margins = layout.margins(y[run], layout.eta(block, direction, None))
            if not margins.size:
                return _Effect(0.0, 0.0, np.zeros_like(direction))
            which, row = np.unravel_index(margins.argmin(), margins.shape)
            amounts = np.zeros((layout.links, len(block)))
            amounts[:, row] = layout.margins(np.full(layout.links, y[run][row]), np.eye(layout.links))[which]
            worst = layout.gradient(block, amounts, np.zeros(len(block), np.intp), 1)[0]
            return _Effect(-margins[which, row], margins.max(), worst)

        return model.fold(work, _Effect.merged)

    return likelihood.rows.model.over(on_part, _Effect.merged)


def _signs(likelihood: CategoricalLikelihood, flat: Floats, gradients: Floats, guesses: Floats) -> Floats:
    """For coefficients with these gradients along `flat`, the sign that every harmless direction gives.

    By Farkas's lemma there is one only if the gradient is a positive sum of those of margins. Otherwise it
    is NaN. The margins are gathered as they are needed, so that the rows need not be held.
    """
    from scipy.optimize import nnls

    margins = [np.zeros(flat.shape[1])]

    def is_never_negative(gradient: Floats) -> bool:
        for _ in range(_MOST_MARGINS * len(gradient)):
            known = np.array(margins).T
            lowering = known @ nnls(known, gradient)[0] - gradient
            if np.linalg.norm(lowering) < 1e-4:
                return True
            if (effect := _effect(likelihood, flat @ lowering)).is_harmless:
                break
            margins.append((margin := effect.worst @ flat) / np.linalg.norm(margin))
        return False

    units = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
    return np.array(
        [
            next((sign for sign in (guess, -guess) if is_never_negative(sign * unit)), np.nan)
            for unit, guess in zip(units, np.copysign(1.0, guesses), strict=True)
        ]
    )


def _infinite(
    likelihood: CategoricalLikelihood, optimum: Optimum, directions: Floats, is_flat: Mask
) -> Floats:
    """The signs of the infinite coefficients, once a direction is shown to harm no row and help some.

    Such a direction proves separation (Albert and Anderson, 1984). It is sought among the flat ones.
    """
    layout, flat = likelihood.layout, directions[:, is_flat]
    metric, gradients = layout.metric, layout.to_model(flat)
    for hint in (optimum.last.step, optimum.coefficients):
        direction = flat @ ((metric @ flat).T @ (metric @ hint))
        if _effect(likelihood, direction).is_harmless:
            sizes, signs = np.linalg.norm(gradients, axis=1), np.zeros(len(gradients))
            moves = sizes > 1e-5 * np.linalg.norm(layout.to_model(directions), axis=1)
            signs[moves] = _signs(likelihood, flat, gradients[moves], layout.to_model(direction)[moves])
            return signs
    raise ConvergenceError(
        "The likelihood is flat in some direction, so the fit has no single maximum. "
        "Drop terms, or merge rare levels."
    )
