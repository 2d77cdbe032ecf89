"""Tests of terms and of nested models for a fit with a robust covariance. They are Wald tests."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from betahat.analysis.nesting import reading_both
from betahat.arrays import Floats
from betahat.errors import BetahatError, already_warned
from betahat.formula.terms import Term, contains
from betahat.models.distributions import joint_test
from betahat.models.effects import Effects, complement
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.model import Model


def _without(fit: LinearPredictorFit, effects: Effects, terms: Collection[Term]) -> tuple[int, float]:
    design = fit._model.design
    if not terms:
        return 0, 0.0
    return effects.beyond(
        design.columns((term for term in design.terms.terms if term not in terms), intercept=True)
    )


def of_terms(fit: LinearPredictorFit, kind: int) -> Floats:
    """Each term's chi-square, for tests of type 1, 2 or 3."""
    effects, design = Effects.of(fit), fit._model.design

    def chi_square(term: Term) -> float:
        if kind == 1:
            return effects.in_turn(design.columns([term]))
        # Type 2 is what the term adds to the test of those that contain it (Fox, 2016, section 8.2).
        relatives = [
            other for other in design.terms.terms if kind == 2 and other != term and contains(other, term)
        ]
        return _without(fit, effects, [term, *relatives])[1] - _without(fit, effects, relatives)[1]

    return np.array([chi_square(term) for term in design.terms.terms])


def dropping(
    fit: LinearPredictorFit, terms: Sequence[Term], recoded: Collection[Term]
) -> tuple[Floats, Floats]:
    """The statistic and p-value for dropping each term. Without a `recoded` one the others are coded anew."""
    effects, model = Effects.of(fit), fit._model

    def test(term: Term) -> tuple[Any, Any]:
        if term not in recoded:
            df, chi_square = _without(fit, effects, [term])
            return joint_test(chi_square, df, fit._df_tests)
        rest = model.design.terms.with_terms([other for other in model.design.terms.terms if other != term])
        with already_warned():
            return between(fit._fit(model.recoded(rest)), fit)

    statistic, p_value = np.reshape([test(term) for term in terms], (-1, 2)).T
    return statistic, p_value


def between(small: Any, large: Any) -> tuple[float, float]:
    """The statistic and p-value for the hypothesis that the large fit lies within the small model."""
    if (
        not (isinstance(small, LinearPredictorFit) and isinstance(large, LinearPredictorFit))
        or large._is_classical
    ):
        raise BetahatError(
            "A smaller model has a robust covariance, but the test uses the larger one's. "
            "Fit that with the same vcov= and cluster=."
        )
    effects, solution, structure = Effects.of(large), large._solution, small._structure
    smaller, orthonormal = small._model, structure.root[:, structure.decomposition.kept[:-1]]
    weights_of = large._for_parts(lambda own: own._working_weights)

    def products(part: Model) -> Floats:
        """Of the large model's columns with the small one's, and with the difference of their offsets."""
        inner, weights = smaller.in_part(part.frame.table), weights_of(part)
        one, other = (
            np.zeros(len(part.frame)) if m.frame.offset is None else m.frame.offset for m in (part, inner)
        )

        def work(rows: slice) -> Floats:
            columns = np.vstack(
                [structure.basis.convert(inner.block(rows)).dot(orthonormal), one[rows] - other[rows]]
            )
            return solution.basis.convert(part.block(rows)).weighted_sums(
                columns if weights is None else columns * weights[rows]
            )

        return part.total(work)

    found, df = solution.decomposition, large.rank - small.rank
    if df <= 0 or len(effects.infinite):
        return np.nan, np.nan
    coordinates = reading_both(large._model, smaller).over(products, operator.add) @ (
        found.inverse * found.kept
    )
    directions = complement(np.linalg.qr(coordinates[:-1].T)[0].T, np.flatnonzero(found.kept))
    chi_square = effects._replace(values=effects.values + coordinates[-1]).along(directions)
    statistic, p_value = joint_test(chi_square, df, large._df_tests)
    return float(statistic), float(p_value)
