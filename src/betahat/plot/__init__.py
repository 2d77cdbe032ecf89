"""Figures of fits and of data. Each function returns a matplotlib `Figure`, which pyplot does not hold."""

from betahat.plot.checks import diagnostics, histogram, qq, residuals, simulated_residuals
from betahat.plot.curves import effect, effects
from betahat.plot.dependence import partial_dependence
from betahat.plot.estimates import coefficients, ranef
from betahat.plot.exploring import basis, binned
from betahat.plot.marginal import contrasts, means, slopes
from betahat.plot.partial import added_variable, partial_residuals
from betahat.plot.selection import path, steps, subsets, tuning
from betahat.plot.term_panels import terms
from betahat.plot.validation import calibration

__all__ = [
    "added_variable",
    "basis",
    "binned",
    "calibration",
    "coefficients",
    "contrasts",
    "diagnostics",
    "effect",
    "effects",
    "histogram",
    "means",
    "partial_dependence",
    "partial_residuals",
    "path",
    "qq",
    "ranef",
    "residuals",
    "simulated_residuals",
    "slopes",
    "steps",
    "subsets",
    "terms",
    "tuning",
]
