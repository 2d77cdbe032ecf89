"""Analysis of variance: the terms of one model, or several nested models."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from betahat import progress as progress_bar
from betahat.analysis import robust
from betahat.analysis.nesting import require_nested, require_same_family, require_same_rows
from betahat.analysis.submodels import Drop, Submodels, require_terms, submodels
from betahat.arrays import Array, Floats
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, already_warned, choose, listing
from betahat.formula.terms import contains
from betahat.models.distributions import joint_test
from betahat.models.fit import Fit
from betahat.models.glm.fit import GeneralizedLinearFit
from betahat.models.linear_predictor import LinearPredictorFit
from betahat.models.nls.fit import NonlinearFit
from betahat.models.normal_errors import NormalErrors, WaldFit

_TESTS = ("statistic", "p_value")


@public
def anova(fit: Fit, *others: Fit, type: int = 1, progress: bool = True) -> DataFrame:
    """Test each term of one fit, or each of several nested fits against the one before it.

    Type 1 tests a term after those before it, type 2 after all that do not contain it, and type 3
    after all the others, with factors coded to sum to zero.
    """
    choose("type", type, (1, 2, 3))
    if others and isinstance(others[0], int):
        raise BetahatError(f"Give the type by name, as in anova(fit, type={others[0]}).")
    if others and any(isinstance(one, NonlinearFit) for one in (fit, *others)):
        return _compare([_least_squares_fit(one) for one in (fit, *others)])
    fits = [require_terms(one, "anova") for one in (fit, *others)]
    if others and type != 1:
        raise BetahatError("type applies to the terms of one model, not to a comparison of several.")
    fits[-1]._warn_if_perfect()
    with progress_bar.task("anova", progress), np.errstate(divide="ignore", invalid="ignore"):
        return _compare(fits) if others else _terms_table(fits[0], type)


def _least_squares_fit(fit: Fit) -> WaldFit:
    if not isinstance(fit, NormalErrors):
        raise BetahatError(f"anova compares an nls fit with others from nls or lm; got {type(fit).__name__}.")
    return fit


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


def _sum_coded(fit: LinearPredictorFit) -> LinearPredictorFit:
    design = fit._model.design
    if not fit._kept.all():
        aliased = design.named(~fit._kept)
        raise BetahatError(
            f"Type 3 tests are not defined where columns are aliased ({listing(aliased)}). Use type=2."
        )
    factors = [label for label, variable in design.variables.items() if variable.levels is not None]
    if factors:
        with already_warned():
            fit = fit._fit(fit._model.recoded(design.terms, dict.fromkeys(factors, "sum")))
    return fit


def _terms_table(fit: LinearPredictorFit, kind: int) -> DataFrame:
    tested = _sum_coded(fit) if kind == 3 else fit
    models, design = submodels(tested), fit._model.design
    if kind == 3:
        drops = [models.last(design.columns([term])) for term in design.terms.terms]
    else:
        drops = models.in_order() if kind == 1 else _after_non_relatives(models)
    df = np.array([drop.df for drop in drops], dtype=np.int64)
    if fit._is_classical:
        tests = _tests(fit, np.array([drop.deviance for drop in drops]), df)
    else:
        tests = dict(zip(_TESTS, joint_test(robust.of_terms(tested, kind), df, fit._df_tests), strict=True))
    if isinstance(fit, GeneralizedLinearFit):
        return _deviance_table(fit, drops, tests, with_null=kind == 1)
    # As in R, a sequential table leaves out a term that is wholly aliased.
    rows = [
        (label, drop.df, drop.deviance if drop.df else np.nan)
        for label, drop in zip(fit.terms, drops, strict=True)
        if drop.df or kind != 1
    ]
    tests = {name: np.append(values[(df > 0) | (kind != 1)], np.nan) for name, values in tests.items()}
    labels, counts, sumsq = zip(*rows, ("Residuals", fit.df_residual, fit.deviance), strict=True)
    return fit._table(
        {
            "term": list(labels),
            "df": np.array(counts),
            "sumsq": np.array(sumsq),
            "meansq": np.divide(sumsq, counts),
            **tests,
        }
    )


def _tests(largest: WaldFit, fall: Floats, df: Array) -> dict[str, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic, p_value = joint_test(fall / largest._dispersion, df, largest._df_dispersion)
    return {"statistic": statistic, "p_value": p_value}


def _deviance_table(
    fit: GeneralizedLinearFit, drops: list[Drop], tests: dict[str, Floats], with_null: bool
) -> DataFrame:
    rows: list[tuple[float, ...]] = list(drops)
    if with_null:
        rank, deviance = submodels(fit).deviance(fit._model.design.columns([], intercept=True))
        rows.insert(0, (np.nan, np.nan, rank, deviance))
    df, fall, ranks, remaining = np.array(rows).reshape(-1, 4).T
    return fit._table(
        {
            "term": ["NULL"] * with_null + fit.terms,
            "df": df,
            "deviance": fall,
            "df_residual": fit.nobs - ranks.astype(np.int64),
            "residual_deviance": remaining,
            **{name: np.append([np.nan] * with_null, values) for name, values in tests.items()},
        }
    )


def _compare(fits: Sequence[WaldFit]) -> DataFrame:
    largest = min(fits, key=lambda fit: fit.df_residual)
    for one, other in pairwise(fits):
        require_same_family(one, other)
        require_same_rows(one, other)
        require_nested(*sorted((one, other), key=lambda fit: -fit.df_residual))
    df_residual = np.array([fit.df_residual for fit in fits])
    deviance = np.array([fit.deviance for fit in fits])
    df, fall = (-np.diff(values, prepend=np.nan) for values in (df_residual, deviance))
    left, lost = (
        ("residual_deviance", "deviance") if isinstance(fits[0], GeneralizedLinearFit) else ("rss", "sumsq")
    )
    tests = _tests(largest, fall, df)
    if not all(getattr(fit, "_is_classical", True) for fit in fits):
        pairs = (sorted(pair, key=lambda fit: -fit.df_residual) for pair in pairwise(fits))
        found = [(np.nan, np.nan), *(robust.between(*pair) for pair in pairs)]
        tests = dict(zip(_TESTS, np.transpose(found), strict=True))
    return largest._table({"df_residual": df_residual, left: deviance, "df": df, lost: fall, **tests})
