"""Wald tests of terms and of nested models: for a robust covariance, or a fit that has no other test."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from betahat.data.results import DataFrame, degrees_column, make_table
from betahat.design.model import Model
from betahat.errors import BetahatError, already_warned
from betahat.estimation.effects import AbsorbedEffects, Effects, complement
from betahat.estimation.fitted_rows import FittedRows
from betahat.formula.terms import Term, contains, label
from betahat.inference.nesting import reading_both, repeats
from betahat.inference.requirements import has_linear_predictor
from betahat.models.linear import LinearPredictorFit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats


def _without(
    fit: ParametricFit, effects: Effects | AbsorbedEffects, terms: Collection[Term]
) -> tuple[int, float]:
    design = fit.model.design
    rest = (term for term in design.terms.terms if term not in terms)
    return effects.beyond(design.columns(rest, intercept=True))


def less_relatives(
    terms: Sequence[Term], jointly: Callable[[list[Term]], tuple[int, float]], kind: int
) -> Floats:
    """Each term's df and chi-square. Type 2 is what it adds to the test of its relatives, as in R's car."""
    relatives = {term: [other for other in terms if kind == 2 and contains(other, term)] for term in terms}
    added = [np.subtract(jointly([term, *others]), jointly(others)) for term, others in relatives.items()]
    return np.reshape(added, (-1, 2)).T


def of_terms(fit: ParametricFit, kind: int) -> tuple[Floats, Floats, Floats]:
    """Each term's degrees of freedom, statistic and p-value, for tests of type 1, 2 or 3."""
    effects, design, terms = fit.effects, fit.model.design, fit.model.design.terms.terms
    if kind == 1:
        df, chi_square = np.reshape([effects.in_turn(design.columns([term])) for term in terms], (-1, 2)).T
    else:
        df, chi_square = less_relatives(terms, partial(_without, fit, effects), kind)
    return df, *fit.estimates.joint_test(chi_square, df)


def table(fit: ParametricFit, labels: list[str], df: Floats, statistic: Floats, p_value: Floats) -> DataFrame:
    columns = {"df": degrees_column(df), "statistic": statistic, "p_value": p_value}
    return make_table(fit.model.library, {"term": labels, **columns})


def dropping_table(fit: ParametricFit, terms: Sequence[Term]) -> DataFrame:
    effects = fit.effects
    df, chi_square = np.transpose([(np.nan, np.nan), *(_without(fit, effects, [term]) for term in terms)])
    return table(fit, ["<none>", *map(label, terms)], df, *fit.estimates.joint_test(chi_square, df))


def dropping(fit: ParametricFit, terms: Sequence[Term], recoded: Collection[Term]) -> tuple[Floats, Floats]:
    """The statistic and p-value for dropping each term. Without a `recoded` one the others are coded anew."""
    effects, every = fit.effects, fit.model.design.terms

    def test(term: Term) -> Sequence[object]:
        if term not in recoded:
            df, chi_square = _without(fit, effects, [term])
            return fit.estimates.joint_test(chi_square, df)
        rest = every.with_terms(other for other in every.terms if other != term)
        with already_warned():
            return between(fit.settings.fit(fit.model.recoded(rest)), fit)

    statistic, p_value = np.array([test(term) for term in terms], float).reshape(-1, 2).T
    return statistic, p_value


def between(small: ParametricFit, large: ParametricFit) -> tuple[float, float]:
    """The statistic and p-value for the hypothesis that the large fit lies within the small model."""
    if not (large.estimates.is_robust or large.has_wald_tests):
        raise BetahatError(
            "A smaller model has a robust covariance, but the test uses the larger one's. "
            "Fit that with the same vcov= and cluster=."
        )
    inner, outer = small.model.design, large.model.design
    if (df := large.df_model - small.df_model) <= 0:
        return np.nan, np.nan
    if repeats(large.model, small.model) and set(inner.names) <= set(outer.names):
        chi_square = large.effects.beyond(np.flatnonzero(np.isin(outer.names, inner.names)))[1]
    elif has_linear_predictor(small) and has_linear_predictor(large):
        effects = Effects.of(large.predictor, large.estimates)
        chi_square = np.nan if len(effects.infinite) else _outside(small, large, effects)
    else:
        raise BetahatError("For a Wald test, the smaller model's terms must be among the larger one's.")
    statistic, p_value = large.estimates.joint_test(chi_square, df)
    return float(statistic), float(p_value)


def _outside(small: LinearPredictorFit, large: LinearPredictorFit, effects: Effects) -> float:
    """The chi-square for what the large fit has outside the small model's column space."""
    solution = large.predictor.solution
    structure, smaller = small.predictor.structure, small.model
    response, predictor = large.response, large.predictor
    orthonormal = structure.orthonormal

    def products(part: Model) -> Floats:
        """Of the large model's columns with the small one's, and with the difference of their offsets."""
        inner = smaller.in_part(part.frame.table)
        weights = FittedRows(response.on(part), predictor).working_weights
        shift = part.frame.full_offset - inner.frame.full_offset

        def work(rows: slice) -> Floats:
            columns = np.vstack([structure.basis.convert(inner.block(rows)).dot(orthonormal), shift[rows]])
            amounts = columns if weights is None else columns * weights[rows]
            return solution.basis.convert(part.block(rows)).weighted_sums(amounts)

        return part.total(work)

    found = solution.decomposition
    sums = reading_both(large.model, smaller).over(products, operator.add)
    coordinates = sums @ (found.inverse * found.kept)
    directions = complement(np.linalg.qr(coordinates[:-1].T)[0].T, np.flatnonzero(found.kept))
    return effects._replace(values=effects.values + coordinates[-1]).along(directions)
