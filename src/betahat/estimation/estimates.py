"""Coefficients with their covariance, and the Wald tests and intervals that follow from those alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.design.labels import matching
from betahat.errors import BetahatError, did_you_mean, probability, warn
from betahat.linalg.low_rank import LowRank
from betahat.support import text
from betahat.support.arrays import Array, Floats, read_only
from betahat.support.lazy import cached_property

PERFECT_FIT = "The fit is essentially perfect: its residuals are only rounding, so its tests mean little."
# In a perfect fit, an effect of fewer standard errors than this may be rounding too.
_BEYOND_ROUNDING = 1e6


class Coefficients(Mapping[str, float]):
    """A fit's coefficients by name, which `np.asarray` also accepts."""

    def __init__(self, names: Sequence[str], values: Floats) -> None:
        self._names = names
        self._values = values

    @cached_property
    def _by_name(self) -> dict[str, float]:
        return dict(zip(self._names, self._values.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        if name not in self._by_name and (name := matching(str(name), self._by_name)) not in self._by_name:
            raise KeyError(f"There is no coefficient named {name!r}.{did_you_mean(str(name), self._names)}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype=dtype)

    @property
    def table(self) -> text.Table:
        """The names and the values, for a report."""
        return text.Table(["", ""], ([name, text.number(b, 6)] for name, b in self.items()))

    def __repr__(self) -> str:
        return repr(text.Report((self.table,)))

    def _repr_html_(self) -> str:
        return text.Report((self.table,))._repr_html_()


# In what follows, infinite degrees of freedom stand for a known dispersion. SciPy is imported on first
# use, because that takes longer than a small fit.


def _is_infinite(df: Floats | float) -> bool:
    return not isinstance(df, np.ndarray) and df == np.inf


def two_sided_p(statistic: Floats, df: Floats | float) -> Floats:
    from scipy import special

    below = -np.abs(statistic)
    return np.asarray(2 * (special.ndtr(below) if _is_infinite(df) else special.stdtr(df, below)))


def critical_value(level: float, df: Floats | float) -> Any:
    """How many standard errors either side of an estimate give an interval of this level."""
    from scipy import special

    tail = (1 - probability("level", level)) / 2
    return -(special.ndtri(tail) if _is_infinite(df) else special.stdtrit(df, tail))


def logit_limits(chances: Floats, rest: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """Limits for probabilities that are symmetric on the logit scale, and so within 0 and 1.

    `rest` is 1 - `chances`, which a caller may know to more digits. `margin` is on the scale of `chances`.
    """
    with np.errstate(all="ignore"):
        stretch = np.exp(margin / (chances * rest))
        return chances / (chances + rest * stretch), chances / (chances + rest / stretch)


def joint_test(chi_square: ArrayLike, df: ArrayLike, df_residual: ArrayLike) -> tuple[Floats, Floats]:
    """The statistic and p-value: chi-square for a known dispersion, else F. NaN where `df` is zero."""
    from scipy import special

    df = np.where(np.equal(df, 0), np.nan, df)
    statistic = np.maximum(np.asarray(chi_square) / df, 0.0)
    if np.all(np.equal(df_residual, np.inf)):
        return statistic * np.abs(df), special.chdtrc(np.abs(df), statistic * np.abs(df))
    return statistic, special.fdtrc(np.abs(df), df_residual, statistic)


def wald_distance(departure: Floats, covariance: Floats) -> float:
    """Wald's chi-square, or NaN if the covariance is singular, as it is with too few clusters."""
    if not (len(departure) and (covariance.diagonal() > 0).all()):
        return np.nan if len(departure) else 0.0
    spread = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    if variances[0] <= 1e-13 * variances[-1]:
        return np.nan
    return float(np.sum((departure / spread @ axes) ** 2 / variances))


def std_errors_from(variances: Floats, *, is_robust: bool) -> Floats:
    """A robust variance below zero is zero by construction, and has no test. Any other is rounding."""
    return np.sqrt(np.where(variances < 0, np.nan if is_robust else 0.0, variances))


@dataclass(frozen=True, eq=False)
class Estimates:
    names: Sequence[str]
    # NaN for an aliased column, and infinite under separation.
    values: Floats
    std_errors: Floats
    # The degrees of freedom of t.
    df: float
    # These take the cube of a large factor's levels, so they are found only when they are asked for.
    find_covariance: Callable[[], Floats | LowRank]
    to_model: Callable[[Floats], Floats]
    is_robust: bool = False
    is_perfect: bool = False
    # Where each combination of the coefficients has degrees of freedom of its own, as by Satterthwaite.
    find_df: Callable[[Floats], Floats] | None = None

    def df_of(self, gradients: Floats) -> Floats:
        """Those of t, for each row of derivatives by the working coefficients."""
        return np.full(len(gradients), float(self.df)) if self.find_df is None else self.find_df(gradients)

    def joint_df(self, gradients: Floats) -> float:
        """F's denominator for several rows, from their principal components (Fai and Cornelius, 1996)."""
        dfs = self.df_of(np.linalg.eigh(gradients @ self.covariance @ gradients.T)[1].T @ gradients)
        if np.ptp(dfs) <= 1e-3 * dfs.min():
            return float(dfs.mean())
        # It matches the mean of F, which is infinite from 2 down.
        return 2.0 if dfs.min() <= 2 else float(2 + 1 / np.mean(1 / (dfs - 2)))

    @cached_property
    def compact_covariance(self) -> Floats | LowRank:
        """That of the working coefficients, in which nothing cancels badly. Rows can be multiplied by it."""
        return self.find_covariance()

    @cached_property
    def covariance(self) -> Floats:
        """The same in full."""
        return np.asarray(self.compact_covariance)

    @cached_property
    def vcov(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = self.to_model(self.to_model(self.covariance).T)
        matrix = (matrix + matrix.T) / 2
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0.0))
        lacking = np.isnan(self.std_errors)
        matrix[lacking] = matrix[:, lacking] = np.nan
        return read_only(matrix)

    def working_gradients(self, gradients: Floats) -> Floats:
        """Rows of derivatives by the working coefficients, from those by the model's."""
        if isinstance(compact := self.compact_covariance, LowRank):
            return compact.working_gradients(np.pad(gradients, ((0, 0), (0, 1))))
        return gradients @ self.to_model(np.eye(len(self.covariance)))

    def delta(self, gradients: Floats) -> Floats:
        """The delta method: a standard error for each row of derivatives by the working coefficients."""
        return std_errors_from(
            np.vecdot(gradients @ self.compact_covariance, gradients), is_robust=self.is_robust
        )

    def settled(self, statistic: Floats, power: int = 1) -> Floats:
        """A t or, with `power` 2, a chi-square. In a perfect fit it is infinite, or else only rounding."""
        if not self.is_perfect:
            return statistic
        warn(PERFECT_FIT)
        return np.where(np.abs(statistic) > _BEYOND_ROUNDING**power, np.copysign(np.inf, statistic), np.nan)

    @cached_property
    def dfs(self) -> Floats | float:
        """Those of each coefficient's t."""
        if self.find_df is None:
            return self.df
        return np.where(
            np.isnan(self.std_errors), np.nan, self.find_df(self.to_model(np.eye(len(self.covariance))))
        )

    def tests(self) -> dict[str, Floats]:
        with np.errstate(all="ignore"):
            statistic = self.settled(self.values / self.std_errors)
        return {
            "estimate": self.values.copy(),
            "std_error": self.std_errors,
            **({"df": np.array(self.dfs)} if self.find_df else {}),
            "statistic": statistic,
            "p_value": two_sided_p(statistic, self.dfs),
        }

    def limits(self, level: float) -> dict[str, Floats]:
        margin = critical_value(level, self.dfs) * self.std_errors
        return {"conf_low": self.values - margin, "conf_high": self.values + margin}

    def profile_critical_value(self, level: float) -> float:
        """The signed root of the scaled deviance at the ends of a profile interval."""
        if self.is_robust:
            raise BetahatError('A profile interval cannot use a robust covariance. Use method="wald".')
        return float(critical_value(level, self.df))

    def joint_test(self, chi_square: ArrayLike, df: ArrayLike) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            return joint_test(self.settled(np.asarray(chi_square), 2), df, self.df)
