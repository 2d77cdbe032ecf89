"""Figures of fits and of data. Each function returns a matplotlib `Figure`, which pyplot does not hold."""

from betahat.plot.caterpillar import ranef
from betahat.plot.checks import diagnostics, histogram, qq, residuals, simulated_residuals
from betahat.plot.curves import coefficients, effect, effects
from betahat.plot.exploring import basis, binned
from betahat.plot.marginal import contrasts, means, slopes
from betahat.plot.partial import added_variable, partial_dependence, partial_residuals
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
