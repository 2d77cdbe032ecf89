"""Kernel smoothing of a response on one predictor."""

from collections.abc import Mapping
from copy import deepcopy
from math import inf
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from betahat import parallel, progress as progress_bar, text
from betahat.arrays import Floats
from betahat.calls import public
from betahat.data.results import DataFrame
from betahat.errors import BetahatError, DataError, FormulaError, choose, listing
from betahat.lazy import cached_property, figure
from betahat.models import distributions, summary
from betahat.models.curve_fit import CurveFit
from betahat.models.model import Model
from betahat.models.model_fit import BandedFit
from betahat.models.preparing import prepare
from betahat.solvers.smoothing.bias_correction import Noise, estimate_noise, local_quadratic
from betahat.solvers.smoothing.neighbours import Points, Window
from betahat.solvers.smoothing.shapes import SCALES, SHAPES
from betahat.solvers.smoothing.smoother import Estimate, Sample, Smooth, estimate
from betahat.solvers.smoothing.tuning import CRITERIA, tune

# Beyond this many times the range of x the kernel is flat, and squared distances would underflow.
_FLAT = 1e30
# A weight times a squared response must not overflow.
_LARGEST = 1e100


class Settings(NamedTuple):
    kernel: str
    bandwidth: float | str
    degree: int
    scale: str

    def window(self, bandwidth: float, x: Floats) -> Window:
        shape = SHAPES[self.kernel]
        reach = min(shape.reach(bandwidth, self.scale), _FLAT * float(x[-1] - x[0]) or inf)
        return Window(shape, reach, self.degree)


@public
def ksmooth(
    formula: Any,
    data: Any,
    *,
    kernel: str = "normal",
    bandwidth: float | str = "cv",
    degree: int = 0,
    scale: str = "quartile",
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "SmoothFit":
    """Fit a weighted mean (`degree=0`) or line (`degree=1`) around each value of one numeric predictor.

    `kernel` is "box", "normal", "epanechnikov", "triangular", "biweight" or "tricube". `bandwidth` is a
    number, "cv" (leave one out) or "gcv". With `scale="quartile"`, as in R, the kernel's quartiles lie at
    ±bandwidth / 4; with "unit", the bandwidth is the normal kernel's sd and any other's half-width.
    """
    settings = Settings(
        choose("kernel", kernel, SHAPES),
        _read_bandwidth(bandwidth),
        int(choose("degree", degree, (0, 1))),
        choose("scale", scale, SCALES),
    )
    # BLAS threads that woke to check the columns would spin on the cores that the sweep needs.
    with progress_bar.task("ksmooth", progress), parallel.serial_blas:
        model = prepare(formula, data, weights=weights, contrasts=None, env=env)
        return _fit_smooth(model, settings)


def _read_bandwidth(bandwidth: object) -> float | str:
    if isinstance(bandwidth, str) and bandwidth in CRITERIA:
        return bandwidth
    if isinstance(bandwidth, Real) and not isinstance(bandwidth, bool) and 0 < float(bandwidth) < inf:
        return float(bandwidth)
    raise BetahatError(f"bandwidth must be a finite number above zero, 'cv' or 'gcv'; got {bandwidth!r}.")


def _check_predictor(model: Model) -> None:
    terms = model.design.terms
    if terms.offsets:
        raise FormulaError("ksmooth takes no offset. Subtract it from the response, as in I(y - z) ~ x.")
    if len(terms.terms) != 1 or len(terms.terms[0]) != 1:
        raise FormulaError(
            f"ksmooth takes one predictor, as in y ~ x; this formula has {listing(terms.labels) or 'none'}. "
            "For several, use lm with splines, or nnet."
        )
    if not (terms.intercept or model.matrix_names):
        raise FormulaError("A local fit always has an intercept. Remove the 0 or -1 from the formula.")
    variable = model.design.variables[terms.terms[0][0]]
    if variable.levels is not None:
        raise DataError(
            f"ksmooth needs a numeric predictor, but {variable.label} is a factor. Use lm for it."
        )
    if variable.curve is not None or len(variable.suffixes) > 1:
        raise FormulaError(
            f"ksmooth needs one column of numbers, but {variable.label} is a basis or a matrix. "
            "Give the variable itself."
        )


def _predictor(model: Model) -> Floats:
    frame = model.frame
    values = frame.sources[model.design.terms.terms[0][0]][..., frame.in_table(slice(None))]
    return np.asarray(values, dtype=np.float64).reshape(-1)


def _read_sample(model: Model) -> Sample:
    x, y, weights = _predictor(model), model.numeric_response(), model.frame.weights
    for name, values in (("predictor", x), ("response", y), ("weights", weights)):
        if values is not None and (largest := np.abs(values).max()) > _LARGEST:
            raise DataError(f"A value of {largest:.3g} in the {name} is too large for the sums. Rescale it.")
    return Sample(x, y, weights)


def _fit_smooth(model: Model, settings: Settings) -> "SmoothFit":
    _check_predictor(model)
    bandwidth, tuning = settings.bandwidth, None
    with np.errstate(all="ignore"):
        sample = _read_sample(model)
        if isinstance(bandwidth, str):
            x = sample.points.x
            if len(x) < (least := 2 + settings.degree):
                raise DataError(
                    f"Choosing a bandwidth takes at least {least} distinct values of "
                    f"{model.design.terms.labels[0]}, not {len(x)}. Give bandwidth as a number."
                )
            tuning = tune(sample, lambda tried: settings.window(tried, x), bandwidth)
            # Of equally good values, the one that smooths most.
            bandwidth = float(tuning["bandwidth"][::-1][tuning["criterion"][::-1].argmin()])
    return SmoothFit(model, _settings=settings, _sample=sample, _bandwidth=bandwidth, _tuning=tuning)


class SmoothFit(CurveFit, BandedFit):
    """The result of `ksmooth`."""

    _title = "Kernel smoother"
    _settings: Settings
    _sample: Sample
    _bandwidth: float
    _tuning: dict[str, Floats] | None

    def _fit(self, model: Model) -> Self:
        return _fit_smooth(model, self._settings)  # type: ignore[return-value]

    @figure
    def _points(self) -> Points:
        return self._sample.points

    @figure
    def _shift(self) -> float:
        return self._sample.shift

    @property
    def _window(self) -> Window:
        return self._settings.window(self._bandwidth, self._points.x)

    @cached_property
    def _smooth(self) -> Smooth:
        self._model.require_rows()
        with np.errstate(all="ignore"):
            return Smooth(self._sample, self._window)

    def _estimate(self, model: Model, *, with_variance: bool = False) -> Estimate:
        with np.errstate(all="ignore"):
            found = estimate(self._points, self._window, _predictor(model), with_variance=with_variance)
        return found._replace(value=found.value + self._shift)

    def _mean(self, model: Model) -> Floats:
        if model is not self._model:
            return self._estimate(model).value
        with np.errstate(all="ignore"):
            return self._smooth.values + self._shift

    @property
    def bandwidth(self) -> float:
        """The bandwidth given or chosen, on the fit's `scale`."""
        return self._bandwidth

    @figure
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the matrix that takes y to the fitted values."""
        with np.errstate(all="ignore"):
            return self._smooth.edf

    @property
    def df_residual(self) -> float:
        left = self.nobs - self.edf
        return left if left > 1e-9 * self.nobs else 0.0

    @property
    def sigma(self) -> float:
        """The square root of the deviance for each residual degree of freedom."""
        return float(np.sqrt(self.deviance / self.df_residual)) if self.df_residual else np.nan

    @figure
    def _criteria(self) -> dict[str, float]:
        with np.errstate(all="ignore"):
            return {"loocv": self._smooth.loocv(), "gcv": self._smooth.gcv()}

    @figure
    def _lonely_rows(self) -> int:
        with np.errstate(all="ignore"):
            return int(np.isnan(self._smooth.left_out).sum())

    @property
    def tuning(self) -> DataFrame:
        """Each `bandwidth` tried, with its `edf` and `criterion`. For a given one, that one with its GCV."""
        if self._tuning is None:
            return self._row(bandwidth=self.bandwidth, edf=self.edf, criterion=self._criteria["gcv"])
        return self._table(deepcopy(self._tuning))

    @figure
    def _noise(self) -> Noise | None:
        """None in a fit saved in format 1, whose bands have no bias correction."""
        self._model.require_rows()
        with np.errstate(all="ignore"):
            return estimate_noise(self._sample)

    def _band(self, model: Model, kind: str, level: float, weights: Any) -> dict[str, Floats]:
        """The band lies around the bias-corrected estimate, and stretches if need be to hold the fit."""
        fit, variance = self._estimate(model, with_variance=True)
        assert variance is not None
        std_error, centre = self.sigma * np.sqrt(variance), fit
        if self._noise is not None:
            with np.errstate(all="ignore"):
                centre, variance = local_quadratic(self._points, self._window, _predictor(model))
            centre = centre + self._shift
        sigma, df = self._noise or (self.sigma, self.df_residual)
        new_row = 0.0 if kind == "confidence" else 1 / self._new_weights(model, weights)
        margin = distributions.critical_value(level, df) * sigma * np.sqrt(variance + new_row)
        lower, upper = np.minimum(centre - margin, fit), np.maximum(centre + margin, fit)
        return {"fit": fit, "std_error": std_error, "lower": lower, "upper": upper}

    def _influence(self) -> dict[str, Floats]:
        with np.errstate(all="ignore"):
            return {"hat": self._smooth.leverage.copy()}

    def _merits(self) -> dict[str, float]:
        return super()._merits() | {"df": self.edf, "rss": self.deviance, "loocv": self._criteria["loocv"]}

    def glance(self) -> DataFrame:
        return self._row(
            bandwidth=self.bandwidth,
            edf=self.edf,
            r_squared=self._r_squared,
            sigma=self.sigma,
            **self._criteria,
            deviance=self.deviance,
            df_residual=self.df_residual,
            nobs=self.nobs,
        )

    def _report(self) -> text.Report:
        kernel, asked, degree, scale = self._settings
        chosen = f", chosen by {asked}" if isinstance(asked, str) else ""
        return text.Report(
            (
                *super()._report().lines,
                "",
                f"Local {'linear' if degree else 'constant'}, {kernel} kernel",
                f"Bandwidth: {text.number(self.bandwidth)} ({scale} scale){chosen}",
            )
        )

    def summary(self) -> text.Report:
        number = text.number
        lines = [
            *self._report().lines,
            "",
            *summary.residual_lines(self._residual_quartiles, self._census),
            f"Effective degrees of freedom: {number(self.edf)}",
            f"Residual standard error: {number(self.sigma)} on {number(self.df_residual)} degrees of freedom",
            f"R-squared: {number(self._r_squared)}, GCV: {number(self._criteria['gcv'])}",
        ]
        if np.isnan(loocv := self._criteria["loocv"]):
            alone = text.count(self._lonely_rows, "row")
            lines.append(f"Leave-one-out error: undefined, with too few neighbours around {alone}")
        else:
            lines.append(f"Leave-one-out error: {number(loocv)}")
        return text.Report((*lines, *summary.row_lines(self._census)))
