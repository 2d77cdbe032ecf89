"""Tests of additive models, as mgcv's `anova.gam` gives them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.errors import BetahatError, listing
from betahat.estimation.estimates import joint_test
from betahat.formula.terms import Term, label
from betahat.inference import robust
from betahat.inference.nesting import require_comparable
from betahat.inference.requirements import has_smooths, structure_of
from betahat.inference.wald import chi_square_of
from betahat.models.parametric import ParametricFit

if TYPE_CHECKING:
    from betahat.models.gam import AdditiveFit


def terms_table(fit: "AdditiveFit", kind: int) -> DataFrame:
    """Wald tests of the parametric terms, and then the smooths' tests."""
    design, values = fit.model.design, fit.estimates.values
    smooths = {term.variable.label for term in fit.smooth_terms}
    parametric = [term for term in design.terms.terms if term[0] not in smooths]

    def jointly(terms: list[Term]) -> tuple[int, float]:
        columns = design.columns(terms)
        columns = columns[~np.isnan(values[columns])]
        if not len(columns):
            return 0, 0.0
        return len(columns), chi_square_of(fit, np.eye(len(values))[columns], values[columns])

    df, chi_square = robust.less_relatives(parametric, jointly, kind)
    figures = np.hstack([[df, *fit.estimates.joint_test(chi_square, df)], fit.smooth_tests[1:]])
    return robust.table(fit, [*map(label, parametric), *(term.name for term in fit.smooth_terms)], *figures)


def _size(fit: ParametricFit) -> tuple[float, float]:
    """By its columns first, since a model with more of them may use fewer degrees of freedom."""
    return structure_of(fit).decomposition.kept[:-1].sum(), fit.df_model


def _require_testable(small: ParametricFit, large: ParametricFit) -> None:
    if small.estimates.is_robust or large.estimates.is_robust:
        raise BetahatError("An additive model has no robust covariance, so no test compares these fits.")
    if not has_smooths(large):
        return
    present = {term.name for term in small.smooth_terms} if has_smooths(small) else set()
    if added := [name for name in large.vanishing_smooths if name not in present]:
        raise BetahatError(
            f"{listing(added)} can shrink to nothing, and a comparison of deviances would then overstate "
            "the evidence. anova of the larger fit alone has a test that allows for that."
        )


def comparison(fits: Sequence[ParametricFit]) -> DataFrame:
    """An analysis of deviance, with degrees of freedom that allow for the choice of smoothness."""
    if any(fit.structure is None for fit in fits):
        raise BetahatError("An additive model can be tested only against a fit from lm, glm or gam.")
    ways = [1.0]
    for pair in pairwise(fits):
        small, large = sorted(pair, key=_size)
        require_comparable(small, large)
        _require_testable(small, large)
        ways.append(1.0 if large is pair[1] else -1.0)
    df_residual = np.array([fit.test_df_residual if has_smooths(fit) else fit.df_residual for fit in fits])
    deviance = np.array([fit.test_deviance for fit in fits])
    df, fall = -np.diff([df_residual, deviance], prepend=np.nan)
    largest = fits[int(df_residual.argmin())]
    # On a sliver of a degree of freedom any fall at all is significant, as when a smooth ends up straight.
    tested = np.where(df * ways > -0.01, np.maximum(df * ways, 1.0), np.nan)
    statistic, p_value = joint_test(
        largest.estimates.settled(fall * ways / largest.test_dispersion, 2),
        tested,
        df_residual.min() if largest.estimates.df < np.inf else np.inf,
    )
    columns = {"df_residual": df_residual, "residual_deviance": deviance, "df": df, "deviance": fall}
    return make_table(largest.model.library, columns | {"statistic": statistic, "p_value": p_value})
