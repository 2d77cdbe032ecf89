"""The power of the response that best suits a linear model (Box and Cox, 1964)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import sqrt

import numpy as np
from scipy.special import chdtri

from betahat.data.results import DataFrame, make_table
from betahat.errors import BetahatError, DataError, probability, row_name, warn
from betahat.inference.checking.hat import Hat, require_leverage, require_residuals
from betahat.inference.requirements import has_linear_predictor
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.solvers.scalar import minimise, root
from betahat.support.calls import public
from betahat.support.text import r_number

LARGEST_POWER = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox:
    """The result of `boxcox`: the power `lam`, and its interval from `conf_low` to `conf_high` at `level`."""

    lam: float
    conf_low: float
    conf_high: float
    level: float
    _loglik: Callable[[float], float]
    _reach: float
    _library: str

    def tidy(self) -> DataFrame:
        """The profile likelihood, at 41 powers that span twice the interval.

        Returns:
            A table with the columns `lam loglik`. At a power of 1, `loglik` would be the fit's.

        >>> bh.boxcox(bh.lm("Income ~ HS.Grad", bh.datasets.load("states"))).tidy().shape
        (41, 2)
        """
        ends = 2 * np.array([self.conf_low, self.conf_high]) - self.lam
        low, high = ends.clip(-self._reach, self._reach)
        powers = np.linspace(low, high, 41)
        return make_table(self._library, {"lam": powers, "loglik": np.array([*map(self._loglik, powers)])})

    def __repr__(self) -> str:
        interval = f"{100 * self.level:g}% interval {self.conf_low:.4g} to {self.conf_high:.4g}"
        return f"Box-Cox power: {self.lam:.4g} ({interval})"


@public
def boxcox(fit: Fit, *, level: float = 0.95) -> BoxCox:
    """The power λ for which (y^λ - 1) / λ best follows a linear model with normal errors. Zero means log(y).

    Args:
        fit: A least-squares fit with an intercept, and a response above zero.
        level: The confidence level of the profile-likelihood interval.

    Returns:
        The power as `lam`, with `conf_low`, `conf_high` and the profile as `tidy()`. A limit beyond ±10 is
        given as infinite.

    >>> found = bh.boxcox(bh.lm("Population ~ Murder", bh.datasets.load("states")))
    >>> found.conf_low < 0 < found.conf_high < 1
    True
    """
    drop = chdtri(1, 1 - probability("level", level)) / 2
    fit = require_leverage(fit, "boxcox")
    with fit.model.solving():
        hat = _suitable_hat(fit)
    logs = np.log(fit.rows.y)
    # Over its geometric mean, the response's powers all have a Jacobian of one.
    logs -= (centre := logs.mean())
    # The squares of larger powers would overflow.
    reach = min(LARGEST_POWER, 300 / float(np.abs(logs).max()))
    at_one, shared = np.log(fit.deviance) - 2 * centre, fit.loglik

    @cache
    def loglik(power: float) -> float:
        transformed = np.expm1(power * logs) / power if power else logs
        (left,) = hat.residuals((transformed * hat.root_weights)[None])
        return float(shared + hat.rows / 2 * (at_one - np.log(max(left @ left, 1e-300))))

    def excess(power: float) -> float:  # The square root makes it nearly linear, and so quick to solve.
        return sqrt(max(loglik(best) - loglik(power), 0.0)) - sqrt(drop)

    with fit.model.solving():
        known = {power: -loglik(power) for power in (-reach / 10, 0.0, reach / 10)}
        best = minimise(lambda power: -loglik(power), known, -reach, reach, 1e-7)[0]
        low, high = (
            root(excess, best, end, 1e-8) if excess(end) > 0 else end * np.inf for end in (-reach, reach)
        )
    if abs(best) > reach - 1e-4:
        warn(f"The likelihood still rises at a power of {best:.3g}, where the search ends.")
    if fit.estimates.is_robust:
        warn("The Box-Cox interval assumes independent errors of equal variance, whatever the fit's vcov.")
    return BoxCox(best, low, high, level, loglik, reach, fit.model.library)


def _suitable_hat(fit: ParametricFit) -> Hat:
    hat, y = Hat(fit), fit.rows.y
    if not (fit.family_instance.is_linear and has_linear_predictor(fit) and hat.is_projection):
        raise BetahatError(
            "boxcox needs a linear model fitted by plain least squares, as from lm, since another family, "
            "a penalty or a nonlinear curve would itself change with the response's scale."
        )
    if fit.model.design.terms.offsets:
        raise BetahatError("boxcox cannot keep an offset, which is on the response's scale. Make it a term.")
    if np.linalg.norm(hat.residuals(hat.root_weights[None])) > 1e-6 * np.linalg.norm(hat.root_weights):
        raise BetahatError("boxcox needs an intercept, or the power would depend on the response's units.")
    if y[row := int(y.argmin())] <= 0:
        raise DataError(
            f"boxcox needs a response above zero, but {fit.model.response_label} is {r_number(y[row])} "
            f"in {row_name(fit.rows.frame.position(row))}."
        )
    require_residuals(fit, "boxcox")
    return hat
