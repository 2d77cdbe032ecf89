"""Whether two fits may be compared by a test: the same rows, and one column space within the other."""

import numpy as np

from betahat.arrays import Floats
from betahat.errors import BetahatError
from betahat.models.fit import Fit, ParametricFit
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.solve import least_squares

# A test vector counts as inside a column space if no more than this share of it lies outside.
_OUTSIDE = 1e-6


def _family(fit: Fit) -> str:
    return (
        f"{fit.family} with the {fit.link} link"
        if isinstance(fit, GeneralizedLinearFit)
        else "gaussian with the identity link"
    )


def require_same_family(one: Fit, other: Fit) -> None:
    if _family(one) != _family(other):
        raise BetahatError(
            f"The models are not nested: one is {_family(one)}, and the other {_family(other)}."
        )


def _agree(one: Floats | None, other: Floats | None, absent: float) -> bool:
    one, other = (np.array(absent) if values is None else values for values in (one, other))
    return bool(np.allclose(one, other, rtol=1e-12, atol=0))


def require_same_rows(one: Fit, other: Fit) -> None:
    first, second = one._frame, other._frame
    advice = "Fit them to the same rows: first drop those that lack any value that either uses."
    if one.nobs != other.nobs:
        raise BetahatError(
            f"The models were fitted to different rows, {one.nobs} and {other.nobs} of them. {advice}"
        )
    if first.table.height == second.table.height and not np.array_equal(first.rows, second.rows):  # type: ignore[arg-type]
        raise BetahatError(f"The models were fitted to different rows, although {one.nobs} each. {advice}")
    if not _agree(one._y, other._y, 0.0):
        labels = " and ".join(fit.formula.partition(" ~")[0] for fit in (one, other))
        raise BetahatError(
            f"The models' responses, {labels}, have different values, or were fitted to different rows."
        )
    if not _agree(one._prior_weights, other._prior_weights, 1.0):
        raise BetahatError("The models have different weights, so their deviances cannot be compared.")


def require_nested(small: ParametricFit, large: ParametricFit) -> None:
    if isinstance(small, LinearPredictorFit) and isinstance(large, LinearPredictorFit):
        is_nested = _spans(large, small)
    else:  # Between nonlinear models, only what nesting implies can be checked.
        gain = small.deviance - large.deviance
        is_nested = abs(gain) <= 1e-8 * small.deviance or (gain > 0 and small.df_residual > large.df_residual)
    if not is_nested:
        raise BetahatError(
            f"The models are not nested: {large.formula} cannot reproduce every fit of {small.formula}, "
            "so no test compares them. Compare their aic instead."
        )


def _spans(large: LinearPredictorFit, small: LinearPredictorFit) -> bool:
    """Regress a random vector of the small model's column space on the large model's columns."""
    model, solution = small._model, small._structure
    # Random coefficients of orthonormal columns give every direction the same chance to show.
    direction = solution.decomposition.inverse[:, :-1] @ np.random.default_rng(0).normal(
        size=model.design.width
    )
    vector = model.by_row(lambda rows: solution.basis.convert(model.block(rows)).dot(direction))
    one, other = (
        0.0 if fit._model.frame.offset is None else fit._model.frame.offset for fit in (small, large)
    )
    shift = np.zeros(small.nobs) + one - other
    if np.linalg.norm(shift) > 1e-12 * np.linalg.norm(np.zeros(small.nobs) + one):
        vector += shift * (np.linalg.norm(vector) or 1.0) / np.linalg.norm(shift)
    outside = least_squares(large._model, vector, None).decomposition.rss
    return bool(outside <= _OUTSIDE**2 * (vector @ vector))
