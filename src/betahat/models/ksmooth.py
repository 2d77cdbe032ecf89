"""Kernel smoothing of a response on one predictor."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat.data.results import DataFrame, make_table
from betahat.design.model import Model
from betahat.design.preparing import prepare
from betahat.errors import BetahatError, DataError, FormulaError, choose, listing
from betahat.estimation.estimates import critical_value
from betahat.estimation.predictor import Predictor
from betahat.models import saved, summary
from betahat.models.fit import Fit, Search
from betahat.saving.codec import COUNT, NUMBER, Codec, array, converted, one_of, optional, record, require
from betahat.solvers.smoothing.bias_correction import Noise, estimate_noise, local_quadratic
from betahat.solvers.smoothing.neighbours import Points, Window
from betahat.solvers.smoothing.shapes import SCALES, SHAPES
from betahat.solvers.smoothing.smoother import Estimate, Sample, Smooth, estimate
from betahat.solvers.smoothing.tuning import CRITERIA, tune
from betahat.support import parallel, progress as progress_bar, text
from betahat.support.arrays import Floats
from betahat.support.calls import public
from betahat.support.lazy import cached_property, figure

# Beyond this many times the range of x the kernel is flat, and squared distances would underflow.
_FLAT = 1e30
# A weight times a squared response must not overflow.
_LARGEST = 1e100


class SmootherSettings(NamedTuple):
    kernel: str
    bandwidth: float | str
    degree: int
    scale: str

    def window(self, bandwidth: float, x: Floats) -> Window:
        shape = SHAPES[self.kernel]
        reach = min(shape.reach(bandwidth, self.scale), _FLAT * float(x[-1] - x[0]) or inf)
        return Window(shape, reach, self.degree)

    def fit(self, model: Model) -> "SmoothFit":
        _check_predictor(model)
        bandwidth, tried = self.bandwidth, None
        with np.errstate(all="ignore"):
            sample = _read_sample(model)
            if isinstance(bandwidth, str):
                x = sample.points.x
                if len(x) < (least := 2 + self.degree):
                    raise DataError(
                        f"Choosing a bandwidth takes at least {least} distinct values of "
                        f"{model.design.terms.labels[0]}, not {len(x)}. Give bandwidth as a number."
                    )
                tried = tune(sample, lambda width: self.window(width, x), bandwidth)
                # Of equally good values, the one that smooths most.
                bandwidth = float(tried["bandwidth"][::-1][tried["criterion"][::-1].argmin()])
        return SmoothFit(model, self, bandwidth, sample.points, sample.shift, tried, sample)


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
    subset: Any = None,
    env: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "SmoothFit":
    """Fit a weighted mean (`degree=0`) or line (`degree=1`) around each value of one numeric predictor.

    Args:
        formula: A response and one predictor, such as "y ~ log(x)".
        data: As in `lm`. The rows must fit in memory.
        kernel: "box", "normal", "epanechnikov", "triangular", "biweight" or "tricube".
        bandwidth: A number; or "cv" (leave one out) or "gcv", to choose it.
        degree: 0 for a local mean (Nadaraya-Watson), or 1 for a local line.
        scale: With "quartile", as in R, the kernel's quartiles lie at ±bandwidth / 4. With "unit", the
            bandwidth is the normal kernel's standard deviation, and any other's half-width.
        weights: As in `lm`.
        subset: As in `lm`.
        env: As in `lm`.
        progress: Whether a long call shows a bar.

    Returns:
        The fit, which adds `bandwidth`, `edf` and `tuning`.

    >>> bh.ksmooth("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 2, 6, 7]}, kernel="box", bandwidth=2).fitted
    array([1.5, 3. , 5. , 6.5])
    """
    settings = SmootherSettings(
        choose("kernel", kernel, SHAPES),
        _read_bandwidth(bandwidth),
        int(choose("degree", degree, (0, 1))),
        choose("scale", scale, SCALES),
    )
    # BLAS threads that woke to check the columns would spin on the cores that the sweep needs.
    with progress_bar.task("ksmooth", progress), parallel.serial_blas:
        model = prepare(formula, data, weights, subset, contrasts=None, env=env)
        return settings.fit(model)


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


@dataclass(frozen=True, eq=False)
class _LocalPredictor(Predictor):
    points: Points
    window: Window
    # What was taken from the response.
    shift: float
    # The rows used, unless the fit was loaded.
    sample: Sample | None

    @cached_property
    def smooth(self) -> Smooth:
        assert self.sample is not None
        with np.errstate(all="ignore"):
            return Smooth(self.sample, self.window)

    def estimate(self, model: Model, *, with_variance: bool = False) -> Estimate:
        with np.errstate(all="ignore"):
            found = estimate(self.points, self.window, _predictor(model), with_variance=with_variance)
        return found._replace(value=found.value + self.shift)

    def link(self, model: Model) -> Floats:
        return self.estimate(model).value

    def fitted_link(self, model: Model) -> Floats:
        sample, x = self.sample, _predictor(model)
        if sample is None or not np.array_equal(x, self.points.x[sample.point_of_row]):
            return self.link(model)  # New rows, whose residuals are wanted.
        with np.errstate(all="ignore"):
            return self.smooth.values + self.shift

    def leverage(self, model: Model, weights: Floats | None) -> Floats:
        with np.errstate(all="ignore"):
            return self.smooth.leverage


@dataclass(frozen=True, eq=False, repr=False)
class SmoothFit(Fit):
    """The result of `ksmooth`. Its `bandwidth` is the one given or chosen."""

    title = "Kernel smoother"
    has_bands = True

    settings: SmootherSettings
    bandwidth: float
    _points: Points
    _shift: float
    _tried: dict[str, Floats] | None
    _sample: Sample | None = None

    @cached_property
    def predictor(self) -> _LocalPredictor:
        window = self.settings.window(self.bandwidth, self._points.x)
        return _LocalPredictor(self._points, window, self._shift, self._sample)

    @property
    def df_model(self) -> float:
        return self.edf

    @property
    def search(self) -> Search | None:
        return (
            Search("bandwidth", str(self.settings.bandwidth), self.bandwidth, self._tried)
            if self._tried
            else None
        )

    @figure
    def edf(self) -> float:
        """The effective degrees of freedom: the trace of the matrix that takes y to the fitted values."""
        with np.errstate(all="ignore"):
            return self.predictor.smooth.edf

    @property
    def df_residual(self) -> float:
        """The rows used, less `edf`."""
        left = self.nobs - self.edf
        return left if left > 1e-9 * self.nobs else 0.0

    @property
    def sigma(self) -> float:
        """The square root of the deviance for each residual degree of freedom."""
        return float(np.sqrt(self.deviance / self.df_residual)) if self.df_residual else np.nan

    @figure
    def _criteria(self) -> dict[str, float]:
        with np.errstate(all="ignore"):
            return {"loocv": self.predictor.smooth.loocv(), "gcv": self.predictor.smooth.gcv()}

    @figure
    def _lonely_rows(self) -> int:
        with np.errstate(all="ignore"):
            return int(np.isnan(self.predictor.smooth.left_out).sum())

    @property
    def tuning(self) -> DataFrame:
        """Each `bandwidth` tried, with its `edf` and `criterion`. For a given one, that one with its GCV."""
        given = {"bandwidth": [self.bandwidth], "edf": [self.edf], "criterion": [self._criteria["gcv"]]}
        return make_table(
            self.model.library, {name: np.array(x) for name, x in (self._tried or given).items()}
        )

    @figure
    def _noise(self) -> Noise | None:
        """None in a fit saved in format 1, whose bands have no bias correction."""
        assert self._sample is not None
        with np.errstate(all="ignore"):
            return estimate_noise(self._sample)

    def _band(self, model: Model, level: float, new_weights: Floats | float | None) -> dict[str, Floats]:
        """The band lies around the bias-corrected estimate, and stretches if need be to hold the fit."""
        fit, variance = self.predictor.estimate(model, with_variance=True)
        assert variance is not None
        std_error, centre = self.sigma * np.sqrt(variance), fit
        if self._noise is not None:
            with np.errstate(all="ignore"):
                centre, variance = local_quadratic(self._points, self.predictor.window, _predictor(model))
            centre = centre + self._shift
        sigma, df = self._noise or (self.sigma, self.df_residual)
        new_row = 0.0 if new_weights is None else 1 / new_weights
        margin = critical_value(level, df) * sigma * np.sqrt(variance + new_row)
        lower, upper = np.minimum(centre - margin, fit), np.maximum(centre + margin, fit)
        return {"fit": fit, "std_error": std_error, "lower": lower, "upper": upper}

    @property
    def merits(self) -> dict[str, float]:
        return super().merits | {"df": self.edf, "rss": self.deviance, "loocv": self._criteria["loocv"]}

    def _glance(self) -> dict[str, float]:
        first = self._named("bandwidth edf") | {"r_squared": self._explained_share, "sigma": self.sigma}
        return first | self._criteria | self._named("deviance df_residual nobs")

    @property
    def details(self) -> list[str]:
        kernel, asked, degree, scale = self.settings
        chosen = f", chosen by {asked}" if isinstance(asked, str) else ""
        return [
            f"Local {'linear' if degree else 'constant'}, {kernel} kernel",
            f"Bandwidth: {text.number(self.bandwidth)} ({scale} scale){chosen}",
        ]

    def _summary(self) -> list[text.Part]:
        number, df = text.number, text.degrees(self.df_residual)
        lines: list[text.Part] = [
            "",
            *self.details,
            "",
            *summary.residuals(self._residual_quartiles, self.model.counts.is_weighted),
            f"Effective degrees of freedom: {text.degrees(self.edf)}",
            f"Residual standard error: {number(self.sigma)} on {df} degrees of freedom",
            f"R-squared: {number(self._explained_share)}, GCV: {number(self._criteria['gcv'])}",
        ]
        if np.isnan(loocv := self._criteria["loocv"]):
            alone = text.count(self._lonely_rows, "row")
            lines.append(f"Leave-one-out error: undefined, with too few neighbours around {alone}")
        else:
            lines.append(f"Leave-one-out error: {number(loocv)}")
        return lines

    @classmethod
    def _saved_form(cls, model: Model) -> Codec:
        def points(x: Any, y: Any, weights: Any) -> Points:
            is_sound = len(x) and np.isfinite([x, y, weights]).all() and (np.diff(x) > 0).all()
            require(is_sound and (weights > 0).all(), "the points are out of order")
            return Points(x, y, weights)

        def opened(known: Any, **parts: Any) -> SmoothFit:
            require(0 < parts["bandwidth"] < np.inf, "the bandwidth is not above zero")
            return cls(model, *parts.values(), known=known)

        require([len(term) for term in model.design.terms.terms] == [1], "a smoother has one predictor")
        settings = record(
            SmootherSettings,
            kernel=one_of(SHAPES),
            bandwidth=saved.word_or_number(CRITERIA),
            degree=converted(COUNT, int, (0, 1).__getitem__),
            scale=one_of(SCALES),
        )
        each = array("points")
        parts: saved.Fields = {
            "settings": settings,
            "bandwidth": NUMBER,
            "points": ("_points", record(points, x=each, y=each, weights=each)),
            "shift": ("_shift", NUMBER),
            "tuning": saved.tuning("bandwidth"),
        }
        figures: saved.Fields = {
            "edf": NUMBER,
            "deviance": NUMBER,
            "noise": ("_noise", optional(record(Noise, sigma=NUMBER, df=NUMBER))),
            "r_squared": ("_explained_share", NUMBER),
            "errors": ("_criteria", saved.by_key(loocv=NUMBER, gcv=NUMBER)),
            "rows_without_neighbours": ("_lonely_rows", COUNT),
        }
        return saved.form(opened, parts, figures | saved.QUARTILES | saved.QUANTILES)
