"""Which coefficients of a model of categories are infinite, and with what signs."""

from typing import NamedTuple

import numpy as np

from betahat.design.model import Model
from betahat.errors import ConvergenceError
from betahat.estimation.irls import Optimum
from betahat.estimation.likelihood import WorkingRows
from betahat.models.categorical.likelihood import CategoricalLikelihood
from betahat.models.categorical.response import CategoricalResponse
from betahat.support.arrays import Floats, Mask

# For each flat direction, how many margins may be gathered to settle one sign.
_MOST_MARGINS = 50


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


def infinite_signs(
    likelihood: CategoricalLikelihood, optimum: Optimum, directions: Floats, is_flat: Mask
) -> Floats:
    """The signs of the infinite coefficients, once a direction is shown to harm no row and help some.

    Such a direction proves separation (Albert and Anderson, 1984). It is sought among the flat ones.
    """
    layout, flat = likelihood.layout, directions[:, is_flat]
    gradients = layout.to_model(flat)
    for hint in (optimum.last.step, optimum.coefficients):
        direction = layout.projected(flat, hint)
        if _effect(likelihood, direction).is_harmless:
            sizes, signs = np.linalg.norm(gradients, axis=1), np.zeros(len(gradients))
            moves = sizes > 1e-5 * np.linalg.norm(layout.to_model(directions), axis=1)
            signs[moves] = _signs(likelihood, flat, gradients[moves], layout.to_model(direction)[moves])
            return signs
    raise ConvergenceError(
        "The likelihood is flat in some direction, so the fit has no single maximum. "
        "Drop terms, or merge rare levels."
    )
