"""What every fitted model offers, and what those with coefficients add."""

from abc import abstractmethod
from math import inf, log
from os import PathLike
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat import progress as progress_bar
from betahat.arrays import Floats, Ints
from betahat.calls import public
from betahat.data.results import Columns, DataFrame, make_table
from betahat.design.frame import Frame
from betahat.errors import choose
from betahat.lazy import cached_property
from betahat.models import distributions
from betahat.models.coefficients import Coefficients
from betahat.text import Printable, Report

RESIDUALS = ("response", "pearson", "deviance", "working")
PERFECT_FIT = "The fit is essentially perfect, so its standard errors and tests reflect only rounding."


class Fit(Printable):
    """A fitted model. It never changes; `refit` and `update` return new ones."""

    _title: ClassVar[str]

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A fit cannot be changed. update() and refit() return a new one.")

    __delattr__ = __setattr__

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what can be computed again."""
        own = list(self.__dict__.items())
        return {
            name: value for name, value in own if type(getattr(type(self), name, None)) is not cached_property
        }

    @property
    @abstractmethod
    def _frame(self) -> Frame: ...

    @property
    @abstractmethod
    def _y(self) -> Floats: ...

    @property
    def _prior_weights(self) -> Floats | None:
        return self._frame.weights

    @property
    def _is_discrete(self) -> bool:
        return False

    @abstractmethod
    def _merits(self) -> dict[str, float]:
        """Those of the figures in `compare` that apply, and `rss` if Cp does."""

    @abstractmethod
    def _held_out(self, training: Ints, test: Ints) -> Floats:
        """Predictions for some of the rows used, from the same model fitted to others of them."""

    @property
    @abstractmethod
    def _library(self) -> str: ...

    def _table(self, columns: Columns) -> DataFrame:
        return make_table(self._library, columns)

    def _row(self, **values: float) -> DataFrame:
        return self._table({name: np.array([value]) for name, value in values.items()})

    @property
    @abstractmethod
    def formula(self) -> str:
        """The formula, with any dot spelled out."""

    @property
    @abstractmethod
    def nobs(self) -> int:
        """The number of rows used: those with no missing value and a weight above zero."""

    @property
    @abstractmethod
    def deviance(self) -> float:
        """For a Gaussian fit, the weighted residual sum of squares."""

    @property
    @abstractmethod
    def fitted(self) -> Floats:
        """The fitted values of the rows used, on the response scale."""

    @abstractmethod
    def residuals(self, kind: str = "response") -> Floats:
        """The "response", "pearson", "deviance" or "working" residuals of the rows used."""

    @abstractmethod
    def predict(self, newdata: Any = None, *, scale: str = "response", progress: bool = True) -> Floats:
        """One value for each row of `newdata`, NaN where none can be computed."""

    @abstractmethod
    def glance(self) -> DataFrame:
        """One row of figures about the whole fit."""

    @abstractmethod
    def augment(self) -> DataFrame:
        """The rows used, with their fitted values, residuals and influence."""

    @abstractmethod
    def summary(self) -> Report:
        """A report to print."""

    @abstractmethod
    def refit(self, y: ArrayLike) -> Self:
        """The same model on a new response, given for the rows used and on the scale of `fitted`."""

    @abstractmethod
    def update(self, formula: str | None = None, data: Any = None, *, progress: bool = True) -> Self:
        """Fit again with another formula, in which a dot stands for the old side, or other data."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, for `load`. The file holds no rows of data, except for a smoother."""
        from betahat.models.saving.file import save

        save(self, path)

    def _report(self) -> Report:
        return Report((f"{self._title}: {self.formula}",))


class ParametricFit(Fit):
    """A fit that has coefficients, and a covariance matrix for them."""

    @property
    @abstractmethod
    def coef(self) -> Coefficients:
        """The estimates by name; NaN for an aliased column."""

    @property
    @abstractmethod
    def vcov(self) -> Floats:
        """The covariance matrix of `coef`."""

    @property
    @abstractmethod
    def df_residual(self) -> float: ...

    @property
    @abstractmethod
    def loglik(self) -> float: ...

    @property
    def _estimates_dispersion(self) -> bool:
        return True

    @property
    def _df_dispersion(self) -> float:
        return self.df_residual if self._estimates_dispersion else inf

    @property
    def _df_tests(self) -> float:
        """The degrees of freedom of t, or infinity where the normal distribution applies."""
        return self._df_dispersion

    @property
    @abstractmethod
    def _std_errors(self) -> Floats: ...

    @property
    def _correlation(self) -> Floats:
        return self.vcov / np.outer(self._std_errors, self._std_errors)

    @property
    def sigma(self) -> float:
        """The square root of the deviance for each residual degree of freedom."""
        return float(np.sqrt(self.deviance / self.df_residual)) if self.df_residual > 0 else np.nan

    @property
    def _parameters(self) -> float:
        return self.nobs - self.df_residual + self._estimates_dispersion

    @property
    def aic(self) -> float:
        return 2 * (self._parameters - self.loglik)

    @property
    def bic(self) -> float:
        return log(self.nobs) * self._parameters - 2 * self.loglik

    def _warn_if_perfect(self) -> None:
        """Warn if the residuals are no more than rounding, in a fit that estimates their variance."""

    def _tests(self) -> dict[str, Floats]:
        self._warn_if_perfect()
        estimate = np.asarray(self.coef)
        with np.errstate(all="ignore"):
            statistic = estimate / self._std_errors
        p_value = distributions.two_sided_p(statistic, self._df_tests)
        return {
            "estimate": estimate,
            "std_error": self._std_errors,
            "statistic": statistic,
            "p_value": p_value,
        }

    def _wald_limits(self, level: float) -> dict[str, Floats]:
        estimate, margin = (
            np.asarray(self.coef),
            distributions.critical_value(level, self._df_tests) * self._std_errors,
        )
        return {"conf_low": estimate - margin, "conf_high": estimate + margin}

    @public
    def tidy(self, level: float = 0.95) -> DataFrame:
        """A row for each coefficient, with its Wald test and interval."""
        return self._table({"term": list(self.coef), **self._tests(), **self._wald_limits(level)})

    @public
    def confint(self, level: float = 0.95, method: str = "wald", *, progress: bool = True) -> DataFrame:
        """An interval for each coefficient."""
        choose("method", method, ("wald", "profile"))
        with progress_bar.task("confint", progress):
            limits = self._wald_limits(level) if method == "wald" else self._profile_limits(level)
        return self._table({"term": list(self.coef), **limits})

    @abstractmethod
    def _profile_limits(self, level: float) -> dict[str, Floats]: ...

    @abstractmethod
    def simulate(self, nsim: int = 1, seed: int | np.random.Generator | None = None) -> Floats:
        """Responses drawn from the fitted model, of shape (nsim, nobs)."""

    def _report(self) -> Report:
        return Report((*super()._report().lines, "", *repr(self.coef).splitlines()))
