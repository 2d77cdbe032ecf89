"""Estimates with their gradients, which combine as the estimates do. One delta method serves all."""

from typing import NamedTuple

import numpy as np

from betahat.errors import listing, warn
from betahat.estimation.estimates import two_sided_p
from betahat.inference.requirements import has_coefficients, has_linear_predictor
from betahat.models.fit import Fit
from betahat.models.parametric import ParametricFit
from betahat.support.arrays import Floats, Mask

TEST_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


def combined(weights: Floats, sums: Floats) -> Floats:
    """weights @ sums, in which a row that is NaN spoils only the combinations that use it."""
    is_lost = ~np.isfinite(sums).all(axis=1)
    result = weights[:, ~is_lost] @ sums[~is_lost]
    result[weights[:, is_lost].any(axis=1)] = np.nan
    return result


class Estimated(NamedTuple):
    """NaN for what cannot be estimated. A fit with no covariance has no standard errors."""

    estimate: Floats
    std_error: Floats
    df: Floats
    gradients: Floats

    @staticmethod
    def of(fit: Fit, sums: Floats) -> "Estimated":
        """From rows as `Predictor.linearised` gives them."""
        estimate, nothing = sums[:, 0], np.full(len(sums), np.nan)
        if not has_coefficients(fit):
            return Estimated(estimate, nothing, nothing, sums[:, 1:])
        estimates = fit.estimates
        gradients, unresolved = np.split(sums[:, 1:], [len(estimates.compact_covariance)], axis=1)
        is_known = np.asarray(np.isfinite(sums).all(axis=1) & (np.abs(unresolved) <= 1).all(axis=1))
        gradients = np.where(is_known[:, None], gradients, 0.0)
        found = estimate, estimates.delta(gradients), estimates.df_of(gradients)
        estimate, std_error, df = np.where(is_known, found, np.nan)
        return Estimated(estimate, std_error, df, gradients)

    def tests(self, fit: Fit) -> dict[str, Floats]:
        with np.errstate(all="ignore"):
            statistic: Floats = self.estimate / self.std_error
        if has_coefficients(fit):
            statistic = fit.estimates.settled(statistic)
        return {"statistic": statistic, "p_value": two_sided_p(statistic, self.df)}

    def limits(self, critical: Floats) -> Floats:
        return np.asarray(self.estimate + np.array([[-1], [1]]) * critical * self.std_error)

    def columns(self, critical: Floats, **between: Floats) -> dict[str, Floats]:
        """For a table, with any others `between` the standard error and the limits."""
        (low, high), first = self.limits(critical), {"estimate": self.estimate, "std_error": self.std_error}
        return {**first, **between, "conf_low": low, "conf_high": high}


class Solutions(NamedTuple):
    """With aliasing or separation, the coefficients are known only up to moves in some directions."""

    one: Floats
    # A column for each direction, of length one in units of the model's columns' `sizes`.
    moves: Floats
    sizes: Floats

    @staticmethod
    def of(fit: ParametricFit, used: Mask) -> "Solutions":
        """For a function of the `used` coefficients. If those are all finite, they stand as reported."""
        reported = np.asarray(fit.coef)
        if np.isfinite(reported[used]).all() or not has_linear_predictor(fit):
            return Solutions(reported, np.empty((len(used), 0)), np.ones(len(used)))
        solution = fit.predictor.solution
        found = solution.decomposition
        moves = found.annihilators(np.flatnonzero(~found.kept[:-1]))[:-1]
        sizes = np.where(found.magnitude > 0, found.magnitude, 1.0)[:-1]
        moves = moves / np.linalg.norm(moves * sizes[:, None], axis=0)
        return Solutions(solution.coefficients[:-1], moves, sizes)

    def determine(self, gradients: Floats) -> bool:
        """Whether no move changes a function with these rows of derivatives."""
        rounding = 1e-9 * np.linalg.norm(gradients / self.sizes, axis=-1, keepdims=True)
        return bool((np.abs(gradients @ self.moves) <= rounding).all())


def warn_of_inestimable(fit: Fit, labels: list[str], estimate: Floats) -> None:
    if not (lost := [label for label, x in zip(labels, estimate.tolist(), strict=True) if x != x]):
        return
    values = np.asarray(fit.coef) if has_coefficients(fit) else np.zeros(0)
    reasons = ["an empty cell or an aliased coefficient"] * bool(np.isnan(values).any())
    reasons += ["an infinite coefficient"] * bool(np.isinf(values).any())
    warn(
        f"The result is NaN for {listing(dict.fromkeys(lost))}, which would need "
        f"{', or '.join(reasons) or 'a function where it is undefined or has no derivative'}."
    )
