"""Tests of what a fit assumes of its errors."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.special import chdtrc, fdtrc, ndtr, stdtr

from betahat.data.results import DataFrame, make_table
from betahat.errors import BetahatError
from betahat.estimation.overdispersion import pearson_of_counts, score_p_value
from betahat.inference.checking.durbin_watson import durbin_watson
from betahat.inference.checking.hat import Hat, Outcome, require_leverage, require_residuals
from betahat.inference.checking.influence import deletion_measures
from betahat.inference.requirements import has_linear_predictor
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats
from betahat.support.calls import public

# Royston's (1992) p-value is calibrated up to here.
MOST_SHAPIRO_ROWS = 5_000


@public
def checks(fit: Fit) -> DataFrame:
    """Tests of a fit's assumptions, as far as they apply to it. A small p-value speaks against one.

    They are `breusch_pagan` (equal variances), `durbin_watson` (no positive correlation of successive rows),
    `reset` (the shape of the mean), `shapiro_wilk` (normal errors), `outlier` (the largest studentised
    residual, with Bonferroni's correction) and `dispersion` (counts vary no more than their family allows).

    Args:
        fit: A fit that has coefficients and leverages, as from `lm`, `glm`, `gam` or `nls`.

    Returns:
        A table with the columns `test statistic df p_value`.

    >>> bh.checks(bh.lm("Life.Exp ~ Murder", bh.datasets.load("states")))["test"].to_list()
    ['breusch_pagan', 'durbin_watson', 'reset', 'shapiro_wilk', 'outlier']
    """
    fit = require_leverage(fit, "checks")
    require_residuals(fit, "checks")
    with fit.rows.model.solving():
        tried = _outcomes(fit)
    if not (found := {name: outcome for name, outcome in tried.items() if outcome}):
        raise BetahatError(
            "No check applies to this fit: reset needs an unpenalised mean that could bend, and "
            "independent rows or clusters; the others need independent rows with normal errors or counts. "
            "Use plot.diagnostics."
        )
    columns = dict(zip(Outcome._fields, np.array(list(found.values()), dtype=np.float64).T, strict=True))
    return make_table(fit.model.library, {"test": list(found), **columns})


def _outcomes(fit: ParametricFit) -> dict[str, Outcome | None]:
    """None for a test that does not apply."""
    hat, residuals, family = Hat(fit), fit.rows.residuals("pearson"), fit.family_instance
    is_series = fit.model.counts.clusters is None
    is_independent = is_series and not fit.model.inputs.serial
    is_normal = is_independent and family.is_linear
    is_in_order, pearson = is_series and family.is_linear and fit.model.frame.time is None, None
    if is_independent and family.distribution.is_discrete:
        pearson = pearson_of_counts(lambda work: work(fit.rows))
    has_distribution = is_normal or (pearson is not None and not family.is_quasi)
    return {
        "breusch_pagan": _breusch_pagan(hat, residuals, fit.df_model) if is_normal else None,
        "durbin_watson": durbin_watson(hat, residuals) if is_in_order else None,
        "reset": _reset(fit, hat) if hat.is_projection and fit.model.inputs.has_independent_units else None,
        "shapiro_wilk": _shapiro_wilk(fit, residuals) if is_normal else None,
        "outlier": _outlier(fit) if has_distribution else None,
        "dispersion": None if pearson is None or family.with_parameter else _dispersion(fit, pearson),
    }


def _breusch_pagan(hat: Hat, residuals: Floats, df_model: float) -> Outcome | None:
    """Koenker's (1981) form: n R² of the squared residuals on a constant and the model's columns."""
    n, squares = hat.rows, residuals**2
    amounts = np.stack([np.ones(n), squares - squares.mean()])

    def work(run: slice) -> list[Floats]:
        block = hat.block(run)
        return [block.weighted_sums(amounts[:, run]), *block.moments()]

    sums, *moments = hat.totals(work)
    gram = hat.layout.gram(moments)[np.ix_(hat.used, hat.used)]
    norms = np.sqrt(gram.diagonal())
    totals, scores = sums[:, hat.used] / norms
    centred = gram / np.outer(norms, norms) - np.outer(totals, totals) / n
    if centred.diagonal().max(initial=0.0) < 1e-10 or squares.std() < 1e-10 * squares.mean():
        return None
    factor, order, df, _ = dpstrf(centred, tol=1e-10)
    explained = solve_triangular(factor[:df, :df], scores[order[:df] - 1], trans="T")
    statistic = float(explained @ explained / squares.var())
    # Residuals that share a coefficient have correlated squares, which with many small groups inflates the
    # statistic by this share. It is taken out once it is a fifth of the statistic's standard deviation.
    inflation = df_model / (n - df_model)
    is_inflated = inflation * np.sqrt(df / 2) > 0.2
    return Outcome(statistic, df, chdtrc(df, statistic / (1 + inflation * is_inflated)))


def _reset(fit: ParametricFit, hat: Hat) -> Outcome | None:
    """The score test of adding the link's square and cube: for least squares, Ramsey's (1969) F test."""
    rows = fit.rows
    link = np.where(np.isfinite(rows.link), rows.link, 0.0)
    if has_linear_predictor(fit) and len(fit.model.constant_columns):
        link -= link.mean()
    if (size := np.abs(link).max()) <= 1e-12 * np.abs(rows.link[np.isfinite(rows.link)]).max(initial=0.0):
        return None
    link /= size
    powers = np.stack([square := link * link, square * link]) * hat.root_weights
    powers /= np.linalg.norm(powers, axis=1, keepdims=True)
    added, lengths, _ = np.linalg.svd(hat.residuals(powers).T, full_matrices=False)
    added = added[:, lengths > 1e-7]
    residuals = np.copysign(rows.residuals("pearson"), rows.residuals("working"))
    df, scores = added.shape[1], residuals @ added
    if not 0 < df < min(fit.df_residual, fit.model.counts.clusters or np.inf):
        return None
    statistic = float(scores @ scores)
    if fit.estimates.is_robust:  # Wooldridge (1991)
        each = added * residuals[:, None]
        if rows.frame.cluster is not None:
            each = np.column_stack([np.bincount(rows.frame.clusters[1], column) for column in each.T])
        statistic = float(scores @ np.linalg.pinv(each.T @ each) @ scores)
    elif fit.family_instance.estimates_dispersion:
        left, df_left = residuals - added @ scores, fit.df_residual - df
        with np.errstate(divide="ignore"):
            statistic = float(statistic / df / (left @ left / df_left))
        return Outcome(statistic, df, fdtrc(df, df_left, statistic))
    return Outcome(statistic, df, chdtrc(df, statistic))


def _shapiro_wilk(fit: ParametricFit, residuals: Floats) -> Outcome | None:
    from scipy.stats import shapiro

    # A row that is fitted exactly has a residual of zero whatever its error.
    leverage = np.asarray(fit.rows.leverage)
    residuals, leverage = residuals[leverage < 1], leverage[leverage < 1]
    # With so many coefficients the residuals are far from independent, as the p-value needs them to be.
    if len(residuals) < 3 or leverage.mean() > 0.35:
        return None
    if len(residuals) > MOST_SHAPIRO_ROWS:
        residuals = np.random.default_rng(0).choice(residuals, MOST_SHAPIRO_ROWS, replace=False)
    statistic, p_value = shapiro(residuals / residuals.std())
    return Outcome(statistic, np.nan, p_value)


def _outlier(fit: ParametricFit) -> Outcome | None:
    student = deletion_measures(fit)["student_resid"]
    if not len(student := student[~np.isnan(student)]):
        return None
    largest = float(student[np.abs(student).argmax()])
    df = fit.df_residual - 1 if fit.family_instance.estimates_dispersion else np.nan
    tail = ndtr(-abs(largest)) if np.isnan(df) else stdtr(df, -abs(largest))
    return Outcome(largest, df, min(1.0, 2 * len(student) * tail))


def _dispersion(fit: ParametricFit, pearson: float) -> Outcome | None:
    p_value = score_p_value(lambda work: work(fit.rows))
    return None if p_value is None else Outcome(pearson / fit.df_residual, fit.df_residual, p_value)
