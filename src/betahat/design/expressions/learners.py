"""The functions that learn from the data.

A summary such as `mean` becomes a constant. Each of the others returns a `Transform`: a small
record of what it learned, which from then on acts on each row alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from betahat.data.factor import MISSING, Factor, merged
from betahat.design.bases.numbers import Numbers, finite, some
from betahat.design.bases.polynomials import Polynomial, learn_polynomial
from betahat.design.bases.splines import Spline, learn_spline
from betahat.design.contrasts import Contrast
from betahat.design.expressions.times import Recount
from betahat.design.expressions.values import (
    Expansion,
    Value,
    as_factor,
    column,
    flag,
    is_logical,
    is_number,
    labels,
    length,
    numeric,
    scalar,
)
from betahat.errors import DataError, listing, row_name, setting, whole_number
from betahat.linalg.constant import VARIES, is_constant
from betahat.support.arrays import Floats

MAX_INTERVALS = 10_000


# What becomes of a level that a model has never seen: "error" or "missing".
unseen_levels = ContextVar("unseen_levels", default="error")


@contextmanager
def treating_unseen(treatment: str) -> Iterator[None]:
    token = unseen_levels.set(treatment)
    try:
        yield
    finally:
        unseen_levels.reset(token)


def known_levels(value: Value, levels: tuple[str, ...]) -> Factor:
    """`value` coded by `levels`. Any other level is an error, unless it is to count as missing."""
    factor = as_factor(value)
    is_error = factor.levels != levels and unseen_levels.get() == "error"
    if is_error and (unseen := sorted(set(factor.occurring()) - set(levels))):
        rows = np.flatnonzero(factor.with_levels(levels).missing & ~factor.missing)
        raise DataError(
            f"the model has never seen the level{'s' * (len(unseen) > 1)} {listing(map(repr, unseen))}, in "
            f"{listing(map(row_name, rows[:3].tolist()))}{f' and {len(rows) - 3:,} more' * (len(rows) > 3)}. "
            f"It knows {listing(map(repr, levels))}. Drop those rows, fit again with them, or predict with "
            + setting("unseen", "missing")
        )
    return factor.with_levels(levels)


@dataclass(frozen=True)
class Standardize:
    centre: float
    scale: float

    def __call__(self, x: Value) -> Value:
        return (column(x) - self.centre) / self.scale


@dataclass(frozen=True)
class Categorize:
    """Make a factor. With `levels`, any other value is missing and each level takes its label."""

    ordered: bool
    levels: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    first: str | None = None

    def __call__(self, x: Value) -> Value:
        factor = as_factor(x)
        if self.levels is not None:
            factor = merged(factor.with_levels(self.levels).codes, self.labels or self.levels, "factor")
        if self.first in factor.levels:
            factor = factor.with_levels(tuple(sorted(factor.levels, key=lambda level: level != self.first)))
        return replace(factor, kind="ordered" if self.ordered else "factor")


@dataclass(frozen=True)
class Contrasted(Categorize):
    """A factor that carries its contrast, as `C` makes it."""

    contrast: Contrast = "treatment"


@dataclass(frozen=True)
class Arranged(Categorize):
    """A factor whose levels are `order`. New ones follow, to be refused as any unseen level is."""

    order: tuple[str, ...] = ()

    def __call__(self, x: Value) -> Value:
        factor = as_factor(super().__call__(x))
        return factor.with_levels(tuple(dict.fromkeys([*self.order, *factor.occurring()])))


@dataclass(frozen=True)
class LevelNumbers:
    """The place of each level, counted from one; without `levels`, the number that text spells."""

    levels: tuple[str, ...] | None

    def __call__(self, x: Value) -> Value:
        if self.levels is not None:
            return known_levels(x, self.levels).spread(np.arange(1.0, len(self.levels) + 1), np.nan)
        if isinstance(x, Factor) and x.kind != "logical":
            return x.spread([float(level) if is_number(level) else np.nan for level in x.levels], np.nan)
        return numeric(x)


@dataclass(frozen=True)
class Cut:
    breaks: tuple[float, ...]
    labels: tuple[str, ...] | None
    right: bool
    include_lowest: bool
    ordered: bool

    def __call__(self, value: Value) -> Value:
        x, last = column(value), len(self.breaks) - 2
        codes = np.searchsorted(self.breaks, x, side="left" if self.right else "right") - 1
        if self.include_lowest:
            codes[x == self.breaks[0 if self.right else -1]] = 0 if self.right else last
        codes[codes > last] = MISSING
        if self.labels is None:
            return np.where(codes < 0, np.nan, codes + 1.0)
        return merged(codes, self.labels, "ordered" if self.ordered else "factor")


Transform: TypeAlias = Standardize | Categorize | LevelNumbers | Cut | Recount | Spline | Polynomial


def transform(learned: Transform, x: Value, name: str) -> Value:
    if isinstance(learned, Spline):
        learned.warn_if_extrapolated(column(x), name)
    return Expansion(learned, column(x)) if isinstance(learned, Spline | Polynomial) else learned(x)


class Training(ABC):
    """The training values of the argument from which a function learns, in memory or streamed."""

    # Its text, for messages, and its value in some or all of the rows, which shows its kind.
    name: str
    value: Value

    @abstractmethod
    def finite(self) -> Numbers: ...

    @abstractmethod
    def present(self) -> Numbers:
        """All but the missing values. An undefined one is an error."""

    @abstractmethod
    def folded(self, work: Callable[[Value], Any], merge: Callable[[Any, Any], Any] | None) -> Any:
        """`work` on all its rows, or on parts whose results `merge` combines."""

    @abstractmethod
    def with_every_level(self) -> Value:
        """Its value in some rows among which each level occurs."""


def _present(x: Training, fewest: int = 1) -> Numbers:
    if len(values := x.present()) < fewest:
        raise DataError("there are too few values that are not missing")
    return values


def _quantile(
    x: Training, probs: Value | None = None, na_rm: Value | None = None, names: Value | None = None
) -> Value:
    probabilities = np.linspace(0, 1, 5) if probs is None else column(probs)
    if not ((probabilities >= -1e-14) & (probabilities <= 1 + 1e-14)).all():
        raise DataError("probs must lie between 0 and 1")
    return _present(x).quantiles(probabilities.clip(0, 1))


def _mean(x: Training, *, na_rm: Value | None = None) -> Value:
    return np.array([_present(x).mean()])


def _spread(values: Numbers, centre: float) -> float:
    return float(np.sqrt(np.divide(values.squares_about(centre), len(values) - 1)))


def _sd(x: Training, na_rm: Value | None = None) -> Value:
    values = _present(x, 2)
    return np.array([_spread(values, values.mean())])


def _var(x: Training, *, na_rm: Value | None = None) -> Value:
    values = _present(x, 2)
    return np.array([values.squares_about(values.mean()) / (len(values) - 1)])


def _sum(x: Training, *others: Training, na_rm: Value | None = None) -> Value:
    return np.array([sum(part.present().total() for part in (x, *others))])


def _iqr(x: Training, na_rm: Value | None = None) -> Value:
    return np.diff(_present(x).quantiles(np.array([0.25, 0.75])))


def _median(x: Training, na_rm: Value | None = None) -> Value:
    return _quantile(x, np.array([0.5]))


def _overall(function: Callable[..., float]) -> Callable[..., Value]:
    def summary(x: Training, *others: Training, na_rm: Value | None = None) -> Value:
        return np.array([function([_present(part).extent() for part in (x, *others)])])

    return summary


# A summary always skips missing values, so na.rm is accepted and changes nothing.
SUMMARIES: dict[str, Callable[..., Value]] = {
    "mean": _mean,
    "sum": _sum,
    "sd": _sd,
    "var": _var,
    "IQR": _iqr,
    "median": _median,
    "min": _overall(np.min),
    "max": _overall(np.max),
    "quantile": _quantile,
}


def _scale(x: Training, center: Value | None = None, scale: Value | None = None) -> Transform:
    values = some(x.finite(), x.name)

    def setting(given: Value | None, argument: str, learned: Callable[[], float], neutral: float) -> float:
        if given is None or is_logical(given):
            return float(learned()) if flag(given, argument, default=True) else neutral
        return scalar(given, argument)

    centre = setting(center, "center", values.mean, 0.0)
    spread = setting(scale, "scale", lambda: _spread(values, centre), 1.0)
    is_noise = abs(spread) < VARIES * abs(centre) and is_constant(finite(column(x.value)))
    if is_noise or not 1e-15 * abs(centre) < abs(spread) < np.inf:
        raise DataError(f"{x.name} is constant or too extreme, so it cannot be scaled")
    return Standardize(centre, spread)


def is_ordered(x: Value) -> bool:
    return isinstance(x, Factor) and x.kind == "ordered"


def _factor(
    x: Training,
    levels: Value | None = None,
    labels_: Value | None = None,
    ordered: Value | None = None,
) -> Categorize:
    has_order = flag(ordered, "ordered", is_ordered(x.value))
    if levels is None and labels_ is None:
        return Categorize(has_order)
    chosen = as_factor(x.with_every_level()).occurring() if levels is None else labels(levels)
    if len(set(chosen)) < len(chosen):
        raise DataError("a level is given twice")
    names = chosen if labels_ is None else labels(labels_)
    if len(names) == 1 < len(chosen):
        names = tuple(f"{names[0]}{place}" for place in range(1, len(chosen) + 1))
    if len(names) != len(chosen):
        raise DataError(f"there are {len(chosen)} levels but {len(names)} labels")
    return Categorize(has_order, chosen, names)


def _ordered(x: Training, levels: Value | None = None, labels_: Value | None = None) -> Transform:
    return replace(_factor(x, levels, labels_), ordered=True)


def _relevel(x: Training, ref: Value) -> Transform:
    if not isinstance(x.value, Factor) or x.value.kind == "ordered":
        raise DataError(f"{x.name} must be an unordered factor; wrap it in factor(..., ordered = FALSE)")
    levels = as_factor(x.with_every_level()).levels
    if isinstance(ref, Factor):
        first = "".join(labels(ref)[:1])
    else:  # As in R, a number is the place of the level, not its label.
        first = "".join(levels[whole_number("ref", scalar(ref, "ref")) - 1 :][:1])
    if length(ref) != 1 or first not in levels:
        raise DataError(f"ref must be one of the levels of {x.name}, in quotes: {listing(map(repr, levels))}")
    return Categorize(ordered=False, first=first)


def _droplevels(x: Training) -> Transform:
    return Arranged(is_ordered(x.value), order=as_factor(x.with_every_level()).occurring())


def _as_numeric(x: Training) -> Transform:
    is_declared = isinstance(x.value, Factor) and x.value.kind in ("factor", "ordered")
    return LevelNumbers(as_factor(x.with_every_level()).levels if is_declared else None)


def _cut(
    x: Training,
    breaks: Value,
    labels_: Value | None = None,
    include_lowest: Value | None = None,
    right: Value | None = None,
    dig_lab: Value | None = None,
    ordered_result: Value | None = None,
) -> Transform:
    edges = np.sort(column(breaks))
    count = whole_number("breaks", float(edges[0]), 2) if len(edges) == 1 else len(edges) - 1
    if not 0 < count <= MAX_INTERVALS:
        raise DataError(f"there must be between 1 and {MAX_INTERVALS:,} intervals")
    if len(edges) == 1:
        low, high = some(x.finite(), x.name).extent()
        margin = (high - low or abs(low) or 1.0) / 1000
        widening = 0.0 if high > low else margin
        edges = np.linspace(low - widening, high + widening, count + 1)
        edges[[0, -1]] = low - margin, high + margin
    if not (edges[1:] > edges[:-1]).all():
        raise DataError("the breaks must all differ")
    is_right, is_closed = flag(right, "right", default=True), flag(include_lowest, "include.lowest")
    names: tuple[str, ...] | None
    if labels_ is None:
        digits = 3 if dig_lab is None else whole_number("dig.lab", scalar(dig_lab, "dig.lab"))
        names = _interval_names(edges, min(digits, 17), is_right, is_closed)
    elif is_logical(labels_) and not flag(labels_, "labels"):
        names = None
    elif len(names := labels(labels_)) != count:
        raise DataError(f"there are {count} intervals but {len(names)} labels")
    return Cut(tuple(edges.tolist()), names, is_right, is_closed, flag(ordered_result, "ordered_result"))


def _interval_names(edges: Floats, digits: int, right: bool, include_lowest: bool) -> tuple[str, ...]:
    # R pads the two infinities to one width.
    infinities = {np.inf: " Inf" if edges[0] == -np.inf else "Inf", -np.inf: "-Inf"}
    texts = [infinities.get(edge) or f"{edge + 0.0:.{digits}g}" for edge in edges]
    if len(set(texts)) < len(texts):
        return _interval_names(edges, digits + 1, right, include_lowest)
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(texts)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return tuple(names)


def _poly(x: Training, degree: Value | None = None, *, raw: Value | None = None) -> Transform:
    order = 1 if degree is None else scalar(degree, "degree")
    return learn_polynomial(x.finite(), x.name, degree=order, raw=flag(raw, "raw"))


def _bs(
    x: Training,
    df: Value | None = None,
    knots: Value | None = None,
    degree: Value | None = None,
    intercept: Value | None = None,
    boundary_knots: Value | None = None,
    *,
    _natural: bool = False,
) -> Transform:
    return learn_spline(
        x.finite(),
        x.name,
        df=None if df is None else scalar(df, "df"),
        knots=None if knots is None else column(knots),
        boundary=None if boundary_knots is None else column(boundary_knots),
        degree=3 if degree is None else scalar(degree, "degree"),
        intercept=flag(intercept, "intercept"),
        natural=_natural,
    )


def _ns(
    x: Training,
    df: Value | None = None,
    knots: Value | None = None,
    intercept: Value | None = None,
    boundary_knots: Value | None = None,
) -> Transform:
    return _bs(x, df, knots, None, intercept, boundary_knots, _natural=True)


# Each takes R's arguments.
LEARNERS: dict[str, Callable[..., Transform]] = {
    "scale": _scale,
    "factor": _factor,
    "as.factor": lambda x: _factor(x),
    "ordered": _ordered,
    "relevel": _relevel,
    "droplevels": _droplevels,
    "as.numeric": _as_numeric,
    "as.integer": _as_numeric,
    "cut": _cut,
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
}
