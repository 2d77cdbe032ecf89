"""Tests for mixed models: of terms by Wald's statistic, and of nested fits by the likelihood ratio."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from betahat.data.results import DataFrame, degrees_column, make_table
from betahat.design.design import INTERCEPT, Design
from betahat.errors import BetahatError, already_warned, listing
from betahat.estimation.estimates import joint_test
from betahat.estimation.mixed.random_effects import varying_designs
from betahat.formula.terms import Term, label
from betahat.inference import hypotheses, robust
from betahat.inference.nesting import require_comparable
from betahat.inference.requirements import has_random_effects, has_smooths
from betahat.inference.wald import tested
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats


def _wald_table(fit: ParametricFit, labels: list[str], weights: Sequence[Floats]) -> DataFrame:
    values = np.nan_to_num(np.asarray(fit.coef))
    rows = [tested(fit, its, its @ values) if len(its) else {"df": 0} for its in weights]
    names = ["df_denominator"] * bool(fit.estimates.find_df) + ["statistic", "p_value"]
    df = np.array([np.nan if name == "<none>" else row["df"] for name, row in zip(labels, rows, strict=True)])
    columns = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}
    return make_table(fit.model.library, {"term": labels, "df": degrees_column(df), **columns})


def terms_table(fit: ParametricFit, kind: int) -> DataFrame:
    if kind == 3 or fit.estimates.find_df:
        return _wald_table(fit, fit.terms, hypotheses.of_terms(fit, kind))
    return robust.table(fit, fit.terms, *robust.of_terms(fit, kind))


def _parameters(fit: ParametricFit) -> int:
    return round(fit.aic / 2 + fit.loglik)


def dropping_table(fit: ParametricFit, dropped: Sequence[Term]) -> DataFrame:
    """F tests where there are degrees of freedom for them, as in lmerTest, and else as in lme4."""
    labels, model = ["<none>", *map(label, dropped)], fit.model
    if fit.estimates.find_df:
        return _wald_table(fit, labels, [np.empty(0), *(hypotheses.last(fit, term) for term in dropped)])
    terms, fits = model.design.terms, [fit]
    with already_warned():
        for term in dropped:
            rest = [other for other in terms.terms if other != term]
            # A term within another only gives up its columns.
            smaller = (
                model.recoded(terms.with_terms(rest))
                if term in terms.droppable()
                else model.with_columns(model.design.columns(rest, intercept=True))
            )
            fits.append(fit.settings.fit(smaller))
    df = np.array([np.nan, *(_parameters(fit) - _parameters(one) for one in fits[1:])])
    statistic, p_value = joint_test([2 * (fit.loglik - one.loglik) for one in fits], df, np.inf)
    columns = {"df": degrees_column(df), "aic": np.array([one.aic for one in fits])}
    return make_table(model.library, {"term": labels, **columns, "statistic": statistic, "p_value": p_value})


def _holds(large: Design, small: Design) -> bool:
    """Whether one set of correlated effects has another's. A factor's columns add up to an intercept."""
    has_factor = any(all(member.variable.levels for member in term) for term in large.coded)
    return set(small.names) <= {*large.names, *[INTERCEPT] * has_factor}


def _require_nested_effects(small: ParametricFit, large: ParametricFit) -> None:
    outer = {frozenset(group): its for group, its in varying_designs(large.model.design).items()}
    for group, designs in varying_designs(small.model.design).items():
        for design in designs:
            if not any(_holds(other, design) for other in outer.get(frozenset(group), ())):
                raise BetahatError(
                    f"The models are not nested: in {large.formula}, no random term for {label(group)} has "
                    f"{listing(design.names)}. See their aic with compare instead."
                )


def comparison(given: Sequence[ParametricFit], test: str | None) -> DataFrame:
    if test is not None and str(test).lower() not in ("chisq", "chi", "lrt", "lr"):
        raise BetahatError(f"test={test!r} does not apply: mixed models get a likelihood-ratio test.")
    for fit in given:
        is_plain = fit.has_submodels and not (fit.estimates.is_robust or has_smooths(fit))
        if not (is_plain or has_random_effects(fit)):
            raise BetahatError(
                "A mixed model can be tested only against another, or against an lm or glm that has no "
                "robust covariance, absorbed effects or penalty."
            )
    fits = [fit.by_maximum_likelihood if has_random_effects(fit) else fit for fit in given]
    for pair in pairwise(fits):
        small, large = sorted(pair, key=lambda fit: (has_random_effects(fit), fit.df_model))
        require_comparable(small, large)
        _require_nested_effects(small, large)
    columns = {name: np.array([getattr(fit, name) for fit in fits]) for name in ("aic", "bic", "loglik")}
    parameters = np.array([_parameters(fit) for fit in fits])
    df = np.diff(parameters, prepend=np.nan)
    statistic, p_value = joint_test(2 * np.diff(columns["loglik"], prepend=np.nan), df, np.inf)
    tests = {"df": df, "statistic": statistic, "p_value": p_value}
    return make_table(fits[0].model.library, {"parameters": parameters, **columns, **tests})
