"""What leaving out each row would change (Belsley, Kuh and Welsch, 1980; Williams, 1987)."""

import numpy as np

from betahat.data.results import DataFrame
from betahat.errors import BetahatError
from betahat.inference.checking.hat import Hat, require_leverage
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats
from betahat.support.calls import public

# The work holds two arrays of this size, at 2 GB each.
MAX_DFBETAS = 250_000_000


def deletion_measures(fit: ParametricFit) -> dict[str, Floats]:
    """The columns of `influence`."""
    known, rows, df = fit.influence, fit.rows, fit.df_residual
    hat, sigma, deviance = known["hat"], known["sigma"], rows.residuals("deviance")
    slack = np.where(hat < 1, 1 - hat, np.nan)
    with np.errstate(all="ignore"):
        student = deleted = deviance / (sigma * np.sqrt(slack))
        if not fit.family_instance.is_linear:
            pearson = rows.residuals("pearson")
            student = np.copysign(np.sqrt(deviance**2 + hat * pearson**2 / slack), deviance)
            student /= sigma if fit.family_instance.estimates_dispersion else 1.0
        return {
            "hat": hat,
            "std_resid": known["std_resid"],
            "student_resid": student,
            "cooksd": known["cooksd"],
            "dffits": deleted * np.sqrt(hat / slack),
            "covratio": (df / (df - 1 + deleted**2)) ** fit.df_model / slack,
        }


@public
def influence(fit: Fit) -> DataFrame:
    """How unusual each row is, and how much the fit would change without it.

    Args:
        fit: A fit that has coefficients and leverages, as from `lm`, `glm`, `gam` or `nls`.

    Returns:
        A table with the columns `hat std_resid student_resid cooksd dffits covratio`, for the rows used.

    >>> fit = bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))
    >>> round(bh.influence(fit)["student_resid"].max(), 1)
    3.1
    """
    fit = require_leverage(fit, "influence")
    return fit.rows.frame.table.aligned(fit.rows.frame.rows, deletion_measures(fit))


@public
def dfbetas(fit: Fit) -> DataFrame:
    """How much each row adds to each coefficient, in classical standard errors of the fit without it.

    Args:
        fit: A fit that has coefficients and leverages, as from `lm`, `glm`, `gam` or `nls`.

    Returns:
        A table with a column for each coefficient, for the rows used. An aliased or infinite one's is NaN.

    >>> bh.dfbetas(bh.lm("Life.Exp ~ Murder", bh.datasets.load("states"))).columns
    ['(Intercept)', 'Murder']
    """
    fit = require_leverage(fit, "dfbetas")
    rows, predictor, names, count = fit.rows, fit.predictor, fit.estimates.names, len(fit.rows.frame)
    if count * len(names) > MAX_DFBETAS:
        raise BetahatError(
            f"dfbetas for {count:,} rows and {len(names):,} coefficients is too large for memory; the limit "
            f"is {MAX_DFBETAS:,} entries. The cooksd of influence sums up each row's."
        )
    known, hat = fit.influence, Hat(fit, keeps_rows=False)
    # A link that falls as the mean rises turns the residual's sign.
    residuals = np.copysign(rows.residuals("deviance"), rows.residuals("working"))
    with rows.model.solving():
        slack = np.where(known["hat"] < 1, 1 - known["hat"], np.nan)
        amounts = residuals * hat.root_weights / (slack * known["sigma"])
        std_errors = np.where(predictor.has_variance, predictor.unscaled_std_errors, np.nan)
        pulls = predictor.to_model(hat.covariance) / std_errors[:, None]
        changes = rows.model.by_row(
            lambda run: pulls @ hat.block(run).toarray() * amounts[run], (len(names),)
        )
    return rows.frame.table.aligned(rows.frame.rows, dict(zip(names, changes, strict=True)))
