"""What a kernel smoother stores, besides its design."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from betahat.models import ksmooth
from betahat.models.model import Model
from betahat.models.saving.codec import (
    COUNT,
    NUMBER,
    Codec,
    array,
    converted,
    one_of,
    optional,
    record,
    require,
)
from betahat.models.saving.fields import QUANTILES, QUARTILES, Fields, fit_codec, tuning, word_or_number
from betahat.solvers.smoothing import tuning as bandwidths
from betahat.solvers.smoothing.bias_correction import Noise
from betahat.solvers.smoothing.neighbours import Points
from betahat.solvers.smoothing.shapes import SCALES, SHAPES


def _points(x: Any, y: Any, weights: Any) -> Points:
    is_sound = (
        len(x) and np.isfinite([x, y, weights]).all() and (np.diff(x) > 0).all() and (weights > 0).all()
    )
    require(is_sound, "the points are out of order")
    return Points(x, y, weights)


def _positive(value: float) -> float:
    require(0 < value < np.inf, "the bandwidth is not above zero")
    return value


def codec(model: Model) -> Codec:
    require([len(term) for term in model.design.terms.terms] == [1], "a smoother has one predictor")
    settings = record(
        ksmooth.Settings,
        kernel=one_of(SHAPES),
        bandwidth=word_or_number(bandwidths.CRITERIA),
        degree=converted(COUNT, int, (0, 1).__getitem__),
        scale=one_of(SCALES),
    )
    errors = converted(record(dict, loocv=NUMBER, gcv=NUMBER), lambda own: SimpleNamespace(**own), dict)
    fields: Fields = {
        "settings": ("_settings", settings),
        "bandwidth": ("_bandwidth", converted(NUMBER, float, _positive)),
        "points": ("_points", record(_points, x=array("points"), y=array("points"), weights=array("points"))),
        "shift": ("_shift", NUMBER),
        "tuning": tuning("bandwidth"),
        "edf": NUMBER,
        "deviance": NUMBER,
        "noise": ("_noise", optional(record(Noise, sigma=NUMBER, df=NUMBER))),
        "r_squared": ("_r_squared", NUMBER),
        "errors": ("_criteria", errors),
        "rows_without_neighbours": ("_lonely_rows", COUNT),
        **QUARTILES,
        **QUANTILES,
    }
    return fit_codec(ksmooth.SmoothFit, model, fields)
