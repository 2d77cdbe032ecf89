"""The normal and logistic distribution functions, and their inverses, with R's arguments."""

from collections.abc import Callable

import numpy as np

from betahat.design.expressions.values import Value, flag, numeric
from betahat.support.arrays import Floats


def _special(name: str, x: Floats) -> Floats:
    from scipy import special

    return np.asarray(getattr(special, name)(x))


def _scale(given: Value) -> Floats:
    return np.where((scale := numeric(given)) < 0, np.nan, scale)


def _standardized(q: Value, location: Value | None, scale: Value | None, lower_tail: Value | None) -> Floats:
    z = numeric(q) if location is None else numeric(q) - numeric(location)
    z = z if scale is None else z / _scale(scale)
    return z if flag(lower_tail, "lower.tail", default=True) else -z


def _placed(z: Floats, location: Value | None, scale: Value | None, lower_tail: Value | None) -> Floats:
    z = z if flag(lower_tail, "lower.tail", default=True) else -z
    z = z if scale is None else z * _scale(scale)
    return z if location is None else z + numeric(location)


def _plogis(
    q: Value,
    location: Value | None = None,
    scale: Value | None = None,
    lower_tail: Value | None = None,
    log_p: Value | None = None,
) -> Value:
    odds: Floats = -_standardized(q, location, scale, lower_tail)
    if flag(log_p, "log.p"):
        return -np.logaddexp(0, odds)
    np.exp(odds, out=odds)
    odds += 1
    return np.reciprocal(odds, out=odds)


def _qlogis(
    p: Value,
    location: Value | None = None,
    scale: Value | None = None,
    lower_tail: Value | None = None,
    log_p: Value | None = None,
) -> Value:
    x = numeric(p)
    z = x - np.log(-np.expm1(x)) if flag(log_p, "log.p") else np.log(x / (1 - x))
    return _placed(z, location, scale, lower_tail)


def _pnorm(
    q: Value,
    mean: Value | None = None,
    sd: Value | None = None,
    lower_tail: Value | None = None,
    log_p: Value | None = None,
) -> Value:
    return _special("log_ndtr" if flag(log_p, "log.p") else "ndtr", _standardized(q, mean, sd, lower_tail))


def _qnorm(
    p: Value,
    mean: Value | None = None,
    sd: Value | None = None,
    lower_tail: Value | None = None,
    log_p: Value | None = None,
) -> Value:
    z = _special("ndtri_exp" if flag(log_p, "log.p") else "ndtri", numeric(p))
    return _placed(z, mean, sd, lower_tail)


DISTRIBUTIONS: dict[str, Callable[..., Value]] = {
    "plogis": _plogis,
    "qlogis": _qlogis,
    "pnorm": _pnorm,
    "qnorm": _qnorm,
}
