"""Generalised variance inflation factors (Fox and Monette, 1992)."""

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.errors import BetahatError, listing, warn
from betahat.inference.requirements import has_linear_predictor, has_smooths
from betahat.linalg.factorize import r_factor
from betahat.models.fit import Fit, require_fit
from betahat.models.registry import noun_for
from betahat.support.arrays import Floats
from betahat.support.calls import public


@public
def vif(fit: Fit) -> DataFrame:
    """How much the other terms inflate each term's variance: for one column, 1 / (1 - R²).

    Args:
        fit: A fit from `lm` or `glm`, with at least two terms.

    Returns:
        A table with the columns `term gvif df`.

    >>> bh.vif(bh.lm("Life.Exp ~ Murder + Frost", bh.datasets.load("states")))["gvif"].round(2).to_list()
    [1.41, 1.41]
    """
    if has_smooths(fit := require_fit(fit, "vif")):
        raise BetahatError(
            "vif does not apply to an additive model, whose penalties change the variances. To see how "
            "far its terms overlap, take the vif of an lm with ns(x, 4) in place of each s(x)."
        )
    if not (has_linear_predictor(fit) and fit.has_submodels):
        raise BetahatError(
            f"vif needs the covariance of lm or glm, which {noun_for(fit)} does not have. To measure "
            "collinearity, take the vif of an lm of any numeric response on the same predictors."
        )
    design = fit.model.design
    if len(design.terms.terms) < 2:
        raise BetahatError("vif needs a model with at least two terms.")
    if not fit.predictor.kept.all():
        aliased = design.named(~fit.predictor.kept)
        raise BetahatError(
            f"Inflation is infinite where columns are aliased ({listing(aliased)}). Drop them first."
        )
    if not fit.predictor.has_variance.all():
        raise BetahatError(
            f"There is no variance to inflate for {listing(design.named(~fit.predictor.has_variance))}."
        )
    if not design.terms.intercept:
        warn("The model has no intercept, so inflation is measured about zero and may not be meaningful.")
    triangle, first = fit.predictor.solution.decomposition.triangle, int(design.terms.intercept)
    spans = [design.columns([term]) for term in design.terms.terms]
    # The volume of a term's centred columns, over that of their residuals on the other terms.
    gvif = [
        np.exp(_log_volume(triangle.factor[first:-1, span]) + _log_volume(triangle.inverse[span].T))
        for span in spans
    ]
    return make_table(
        fit.model.library, {"term": fit.terms, "gvif": np.array(gvif), "df": np.array(list(map(len, spans)))}
    )


def _log_volume(columns: Floats) -> float:
    return float(2 * np.log(np.abs(r_factor(columns).diagonal())).sum())
