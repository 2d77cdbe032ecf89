"""Many rows reduced to the few numbers that get drawn."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from betahat.support import parallel
from betahat.support.arrays import Floats, Ints

_SAMPLE = 20_000
_TREND_BINS = 120
_QUANTILES = 500
_ROWS_AT_ONCE = 65_536


class Band(NamedTuple):
    """A curve, with any limits around it."""

    x: Floats
    y: Floats
    lower: Floats | None = None
    upper: Floats | None = None

    def at(self, rows: Ints) -> "Band":
        return Band(*(values[rows] for values in self if values is not None))


def finite(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    usable = np.isfinite(x) & np.isfinite(y)
    return (x, y) if usable.all() else (x[usable], y[usable])


def sample(values: Floats) -> Floats:
    """Evenly spaced rows, enough to judge the spread by."""
    return values[:: len(values) // _SAMPLE + 1]


def few_values(values: Floats, most: int) -> Floats | None:
    """The distinct values, unless there are more than `most`."""
    if len(np.unique(sample(values))) > most:
        return None
    distinct = np.unique(values)
    return distinct if len(distinct) <= most else None


def commonest(codes: Floats | Ints, weights: Floats | None, levels: int, count: int) -> Ints:
    """The places of the `count` levels that have the most cases, in the levels' order."""
    cases = np.bincount(codes.astype(np.intp), weights, levels)
    return np.sort(np.argsort(-cases, kind="stable")[:count])


def equal_bins(x: Floats, weights: Floats, count: int) -> Ints:
    """Each row's bin, from zero, in up to `count` of about equal weight. Equal values stay together."""
    if (distinct := few_values(x, count)) is not None:
        return np.searchsorted(distinct, x)
    codes = np.unique(x, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    middles = (totals.cumsum() - totals / 2) / totals.sum()
    return np.unique(np.minimum(middles * count, count - 1).astype(np.intp), return_inverse=True)[1][codes]


def trend(x: Floats, y: Floats, weights: Floats | None = None) -> Band:
    """A local linear smooth of narrow bins' means, with a 95% band.

    It follows means, not medians as lowess does, because a good model's residuals have mean zero
    however skewed they are.
    """
    weights = np.ones(len(x)) if weights is None else weights
    if not (usable := np.isfinite(x) & np.isfinite(y) & (weights > 0)).all():
        x, y, weights = x[usable], y[usable], weights[usable]
    if not len(x) or (low := x.min()) == (high := x.max()):
        return Band(x[:0], y[:0])
    shares = np.linspace(0, 1, _TREND_BINS + 1)[1:-1]
    edges = np.union1d(np.quantile(sample(x), shares), low + (high - low) * shares)
    runs = parallel.runs(len(x), _ROWS_AT_ONCE)
    sums = parallel.fold(lambda run: _bin_sums(edges, x[run], y[run], weights[run]), runs, operator.add)
    sums = sums[:, sums[0] > 0]
    counts, (centres, means, zeroth, first, second) = sums[0], sums[1:] / sums[0]
    smoother = _local_linear(centres, counts, span=float(np.clip(2.5 * len(x) ** -0.25, 0.1, 0.8)))
    smooth = smoother @ means
    scatter = np.maximum(second - 2 * smooth * first + smooth**2 * zeroth, 0.0)
    margin = ndtri(0.975) * np.sqrt(smoother**2 @ (scatter / counts))
    return Band(centres, smooth, smooth - margin, smooth + margin)


def _bin_sums(edges: Floats, x: Floats, y: Floats, weights: Floats) -> Floats:
    """In each bin, the sums of w, wx, wy, w², w²y and w²y²."""
    bins = np.searchsorted(edges, x)
    weighted = weights * y
    parts = (weights, weights * x, weighted, weights * weights, weights * weighted, weighted * weighted)
    return np.array([np.bincount(bins, values, len(edges) + 1) for values in parts])


def _local_linear(centres: Floats, counts: Floats, span: float) -> Floats:
    """The matrix that smooths bins' means, each over the nearest `span` of the rows."""
    if len(centres) <= 4:
        return np.eye(len(centres))
    gaps = (centres - centres[:, None]) / np.ptp(centres)
    order = np.abs(gaps).argsort(axis=1)
    farthest = np.maximum((counts[order].cumsum(axis=1) < span * counts.sum()).sum(axis=1), 3)
    reach = np.take_along_axis(np.sort(np.abs(gaps), axis=1), farthest[:, None], axis=1)
    # Where rows crowd, so short a reach would draw wiggles too narrow to read.
    reach = np.maximum(1.01 * reach, max(span / 3, 0.08))
    weights = counts * np.maximum(1 - np.abs(gaps / reach) ** 3, 0.0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    middle = np.sum(weights * gaps, axis=1, keepdims=True)
    spread = np.sum(weights * (gaps - middle) ** 2, axis=1, keepdims=True)
    return np.asarray(weights * (1 - middle * (gaps - middle) / np.maximum(spread, 1e-12)))


def wilson(share: Floats, cases: Floats | Ints) -> tuple[Floats, Floats]:
    """The middle and the margin of Wilson's 95% interval."""
    pull = ndtri(0.975) ** 2 / cases
    return (share + pull / 2) / (1 + pull), np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)


def normal_scores(ranks: Ints, count: int) -> Floats:
    """R's `qnorm(ppoints(count))` at these ranks."""
    shift = 3 / 8 if count <= 10 else 1 / 2
    return np.asarray(ndtri((ranks + 1 - shift) / (count + 1 - 2 * shift)))


def ranks_to_draw(count: int) -> Ints:
    """All ranks or, of many, both tails in full and an even spread between them."""
    if count <= 4 * _QUANTILES:
        return np.arange(count)
    low = np.geomspace(1, count / 2, _QUANTILES).astype(np.intp) - 1
    return np.union1d(low, count - 1 - low)


def outline(values: Floats) -> Floats:
    """A sample of the values with the least and the greatest, from which the same bins follow."""
    return np.append(sample(values), [values.min(), values.max()])


def density(x: Floats, y: Floats, x_edges: Floats, y_edges: Floats) -> Ints:
    """The counts in a grid of equal bins, with a row for each bin of y."""
    columns, rows = _bins(x, x_edges), _bins(y, y_edges)
    shape = (len(y_edges) - 1, len(x_edges) - 1)
    counts = np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1])
    return counts.reshape(shape)


def bin_edges(values: Floats, count: int) -> Floats:
    """About `count` equal bins. Whole numbers get bins of a whole width, which leave no stripes."""
    low, high, some = values.min(), values.max(), sample(values)
    if high - low >= 8 and (some == np.rint(some)).all():
        width = np.ceil((high - low + 1) / count)
        return np.asarray(low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1))
    if high - low <= 1e-12 * abs(high):
        low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2
    return np.linspace(low, high, count + 1)


def _bins(values: Floats, edges: Floats) -> Ints:
    places = ((values - edges[0]) / (edges[1] - edges[0])).astype(np.intp)
    return np.asarray(places.clip(0, len(edges) - 2))


def groups(codes: Ints, count: int) -> list[Ints]:
    """The rows that have each code. Those with a negative one are left out."""
    # NumPy sorts 16-bit integers in linear time.
    order = np.argsort(codes.astype(np.int16) if count < 2**15 else codes, kind="stable")
    return [*np.split(order, np.bincount(codes + 1, minlength=count + 1).cumsum())[1:-1]]


def box(values: Floats, undo: Callable[[Floats], Floats]) -> dict[str, object]:
    """Tukey's box and whiskers, as `Axes.bxp` takes them, with an even spread of many outliers."""
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    inside = np.abs(values - (first + third) / 2) <= 2 * (third - first)
    inner, outliers = values[inside], np.sort(values[~inside])
    if len(outliers) > 200:
        outliers = outliers[ranks_to_draw(len(outliers))]
    heights = undo(np.array([inner.min(initial=first), first, median, third, inner.max(initial=third)]))
    return dict(zip(("whislo", "q1", "med", "q3", "whishi"), heights, strict=True), fliers=undo(outliers))
