"""Analysis of variance: the terms of one model, or several nested models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from betahat.data.results import DataFrame, degrees_column, make_table
from betahat.errors import BetahatError, already_warned, choose, listing, setting
from betahat.estimation.submodels import Gain, Submodels
from betahat.formula.terms import contains
from betahat.inference import additive, mixed, robust
from betahat.inference.nesting import reading_both, require_comparable
from betahat.inference.requirements import (
    has_random_effects,
    has_smooths,
    is_gam,
    require_coefficients,
    require_terms,
    require_test,
    structure_of,
)
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support import progress as progress_bar
from betahat.support.arrays import Array, Floats
from betahat.support.calls import public
from betahat.support.spellings import ANOVA_TYPES

Tested = TypeVar("Tested", bound=ParametricFit)


@public
def anova(
    fit: Fit, *others: Fit, type: int | str = 1, test: str | None = None, progress: bool = True
) -> DataFrame:
    """Test each term of one fit, or each of several nested fits against the one before it.

    A fit with a robust or cluster covariance gets Wald tests. So does a `gam`, which has no sequential
    table: as in mgcv, type 1 tests each of its terms after all the others. The terms of an `lmer` get
    F tests with Satterthwaite's `df_denominator`, and those of a `glmer` Wald's chi-square. Several mixed
    models get likelihood-ratio tests, for which REML fits are fitted again by maximum likelihood.

    Args:
        fit: A fit with terms, or the first of the fits to compare.
        *others: More fits to the same rows, each nested in its neighbour or containing it.
        type: 1 tests a term after those before it, 2 after all that do not contain it, and 3 after all the
            others, with factors coded to sum to zero. "I", "II" and "III" are the same.
        test: R's name for the test, "F" or "Chisq". The family settles it, so the other is an error.
        progress: Whether a long call shows a bar.

    Returns:
        A table with a row for each term or fit, which ends in `statistic` and `p_value`.

    >>> fit = bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states"))
    >>> bh.anova(fit, type=2)["statistic"].round(1).to_list()
    [76.4, 4.7, nan]
    """
    kind = choose("type", ANOVA_TYPES.get(str(type).upper(), type), (1, 2, 3))
    if others and isinstance(others[-1], int | str):
        name = "type" if str(others[-1]) in ANOVA_TYPES else "test"
        raise BetahatError(f"Give the {name} by name, as in anova(fit, {name}={others[-1]!r}).")
    if others and kind != 1:
        raise BetahatError(
            "type applies to the terms of one model, not to a comparison of several. Leave it out."
        )
    with progress_bar.task("anova", progress), np.errstate(divide="ignore", invalid="ignore"):
        if others:
            fits = [_comparable(one) for one in (fit, *others)]
            if any(map(has_random_effects, fits)):
                return mixed.comparison(fits, test)
            require_test(min(fits, key=lambda one: one.df_residual), test)
            return additive.comparison(fits) if any(map(has_smooths, fits)) else _compare(fits)
        if is_gam(fit):
            require_test(fit, test)
            return additive.terms_table(_sum_coded(fit) if kind == 3 else fit, int(kind))
        fit = require_terms(fit, "anova")
        require_test(fit, test)
        return _terms_table(fit, int(kind))


def _comparable(given: Fit) -> ParametricFit:
    """A deviance that was minimised with a penalty has no known distribution."""
    fit = require_coefficients(given, "anova")
    # A gam that has no smooths has no penalty either.
    return fit if fit.is_least_squares or fit.takes_smooths else require_terms(fit, "anova")


def _after_non_relatives(models: Submodels) -> list[Gain]:
    design = models.design
    outermost = set(design.terms.droppable())
    gains = []
    for term in design.terms.terms:
        if term in outermost:
            gains.append(models.last(design.columns([term])))
        else:
            others = (other for other in design.terms.terms if other != term and not contains(other, term))
            gains.append(models.gain(design.columns([term]), design.columns(others, intercept=True)))
    return gains


def _require_unaliased(fit: ParametricFit) -> None:
    if aliased := fit.model.design.named(~structure_of(fit).decomposition.kept[:-1]):
        raise BetahatError(
            f"Type 3 tests are not defined where columns are aliased ({listing(aliased)}). "
            f"Use {setting('type', 2)}."
        )


def _sum_coded(fit: Tested) -> Tested:
    _require_unaliased(fit)
    design = fit.model.design
    factors = [label for label, variable in design.variables.items() if variable.levels is not None]
    if not factors:
        return fit
    with already_warned():
        recoded: Tested = fit.settings.fit(fit.model.recoded(design.terms, dict.fromkeys(factors, "sum")))
    return recoded


def _terms_table(fit: ParametricFit, kind: int) -> DataFrame:
    if has_random_effects(fit):
        if kind == 3:
            _require_unaliased(fit)
        return mixed.terms_table(fit, kind)
    tested = _sum_coded(fit) if kind == 3 else fit
    if not fit.has_submodels:
        return robust.table(fit, fit.terms, *robust.of_terms(tested, kind))
    models, design = tested.submodels, fit.model.design
    if kind == 3:
        gains = [models.last(design.columns([term])) for term in design.terms.terms]
    else:
        gains = models.in_order() if kind == 1 else _after_non_relatives(models)
    df, fall, ranks, remaining = np.reshape(gains, (-1, 4)).T
    if fit.estimates.is_robust:
        tests = np.array(robust.of_terms(tested, kind)[1:])
    else:
        tests = np.array(fit.estimates.joint_test(fall / fit.test_dispersion, df))
    columns: dict[str, Array | list[str]]
    if fit.is_least_squares:
        # As in R, a sequential table leaves out a term that is wholly aliased.
        shown = np.flatnonzero((df > 0) | (kind != 1))
        sumsq = np.append(np.where(df, fall, np.nan)[shown], fit.deviance)
        df = np.append(df[shown], fit.df_residual)
        labels = [*(fit.terms[row] for row in shown), "Residuals"]
        columns = {"term": labels, "df": df.astype(np.int64), "sumsq": sumsq, "meansq": sumsq / df}
        tests = np.column_stack([tests[:, shown], [np.nan] * 2])
    else:
        if kind == 1:
            null = [np.nan, np.nan, *models.deviance(design.columns([], intercept=True))]
            df, fall, ranks, remaining = np.column_stack([null, [df, fall, ranks, remaining]])
            tests = np.column_stack([[np.nan] * 2, tests])
        columns = {"term": ["NULL"] * (kind == 1) + fit.terms, "df": degrees_column(df), "deviance": fall}
        columns |= {"df_residual": fit.nobs - ranks.astype(np.int64), "residual_deviance": remaining}
    return make_table(fit.model.library, columns | {"statistic": tests[0], "p_value": tests[1]})


def _compare(fits: Sequence[ParametricFit]) -> DataFrame:
    pairs = [sorted(pair, key=lambda fit: -fit.df_residual) for pair in pairwise(fits)]
    for small, large in pairs:
        require_comparable(small, large)
    largest = min(fits, key=lambda fit: fit.df_residual)
    df_residual = np.array([fit.df_residual for fit in fits])
    deviance = np.array([fit.test_deviance for fit in fits])
    df, fall = -np.diff(df_residual, prepend=np.nan), np.full(len(fits), np.nan)
    for row, (small, large) in enumerate(pairs, 1):
        gain = large.nested_deviance(small, reading_both(large.model, small.model)) - large.test_deviance
        fall[row] = gain if large is fits[row] else -gain
    tests: Sequence[Floats] | Floats
    if any(fit.estimates.is_robust or fit.has_wald_tests for fit in fits):
        if any(fit.structure is None for fit in fits):
            raise BetahatError(
                "With a robust or cluster covariance, anova needs fits from lm or glm. State the smaller "
                'model as a hypothesis on the larger one, as in wald(larger, "c = 0").'
            )
        found = (robust.between(*(require_terms(fit, "A Wald test") for fit in pair)) for pair in pairs)
        tests = np.transpose([(np.nan, np.nan), *found])
    else:
        tests = largest.estimates.joint_test(fall / largest.test_dispersion, df)
    left, lost = ("rss", "sumsq") if fits[0].is_least_squares else ("residual_deviance", "deviance")
    columns = {"df_residual": df_residual, left: deviance, "df": df, lost: fall}
    return make_table(largest.model.library, columns | {"statistic": tests[0], "p_value": tests[1]})
