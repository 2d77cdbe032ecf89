"""Analysis of variance: the terms of one model, or several nested models."""

from itertools import pairwise

import numpy as np

from betahat import progress
from betahat.analysis.nesting import require_nested, require_same_rows
from betahat.analysis.submodels import Drop, Submodels, require_terms, submodels, warn_if_robust
from betahat.arrays import Floats, Ints
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, choose, listing
from betahat.formula.terms import contains
from betahat.models.distributions import joint_test
from betahat.models.fit import Fit
from betahat.models.linear_predictor import LinearPredictorFit


def anova(fit: Fit, *others: Fit, type: int = 1) -> DataFrame:
    """Test each term of one fit, or each of several nested fits against the one before it.

    Type 1 tests a term after those before it, type 2 after all that do not contain it, and type 3
    after all the others, with factors coded to sum to zero.
    """
    choose("type", type, (1, 2, 3))
    fits = [require_terms(one, "anova") for one in (fit, *others)]
    if others and type != 1:
        raise BetahatError("type applies to the terms of one model, not to a comparison of several.")
    warn_if_robust(fits[-1], "anova")
    with progress.task("anova"), np.errstate(divide="ignore", invalid="ignore"):
        return _compare(fits) if others else _terms_table(fits[0], type)


def _after_non_relatives(models: Submodels) -> list[Drop]:
    design = models.design
    outermost = set(design.terms.droppable())
    drops = []
    for term in design.terms.terms:
        if term in outermost:
            drops.append(models.last(design.columns([term])))
        else:
            others = (other for other in design.terms.terms if other != term and not contains(other, term))
            drops.append(models.gain(design.columns([term]), design.columns(others, intercept=True)))
    return drops


def _after_all_others(fit: LinearPredictorFit) -> list[Drop]:
    design = fit._model.design
    if not fit._kept.all():
        aliased = (name for name, kept in zip(design.names, fit._kept, strict=True) if not kept)
        raise BetahatError(
            f"Type 3 tests are not defined where columns are aliased ({listing(aliased)}). Use type=2."
        )
    factors = [label for label, variable in design.variables.items() if variable.levels is not None]
    if factors:
        fit = fit._fit(fit._model.recoded(design.terms.terms, dict.fromkeys(factors, "sum")))
    models = submodels(fit)
    return [models.last(design.columns([term])) for term in design.terms.terms]


def _terms_table(fit: LinearPredictorFit, kind: int) -> DataFrame:
    if kind == 3:
        drops = _after_all_others(fit)
    else:
        drops = submodels(fit).in_order() if kind == 1 else _after_non_relatives(submodels(fit))
    # As in R, a sequential table leaves out a term that is wholly aliased.
    rows = [(label, *drop) for label, drop in zip(fit.terms, drops, strict=True) if drop.df or kind != 1]
    labels, df, sumsq = zip(*rows, ("Residuals", fit.df_residual, fit.deviance), strict=True)
    return _variance_table(fit, list(labels), np.array(df), np.array(sumsq))


def _variance_table(fit: LinearPredictorFit, labels: list[str], df: Ints, sumsq: Floats) -> DataFrame:
    sumsq[:-1][df[:-1] == 0] = np.nan
    statistic, p_value = joint_test(np.append(sumsq[:-1], np.nan) / fit._dispersion, df, fit.df_residual)
    return fit._table(
        {
            "term": labels,
            "df": df,
            "sumsq": sumsq,
            "meansq": sumsq / df,
            "statistic": statistic,
            "p_value": p_value,
        }
    )


def _compare(fits: list[LinearPredictorFit]) -> DataFrame:
    largest = min(fits, key=lambda fit: fit.df_residual)
    for one, other in pairwise(fits):
        require_same_rows(one, other)
        require_nested(*sorted((one, other), key=lambda fit: fit.rank))
    df_residual = np.array([fit.df_residual for fit in fits])
    deviance = np.array([fit.deviance for fit in fits])
    df, fall = (-np.diff(values, prepend=np.nan) for values in (df_residual, deviance))
    statistic, p_value = joint_test(fall / largest._dispersion, df, largest.df_residual)
    return largest._table(
        {
            "df_residual": df_residual,
            "rss": deviance,
            "df": df,
            "sumsq": fall,
            "statistic": statistic,
            "p_value": p_value,
        }
    )
