"""The order that `reorder` gives to levels: that of a summary of some numbers within each."""

import numpy as np

from betahat.design.expressions.learners import Training
from betahat.design.expressions.values import Value, numeric
from betahat.support.arrays import Floats, Ints

SCORES = ("mean", "median", "sum", "min", "max", "length")


def level_scores(pairs: Training, count: int, summary: str, *, skip_missing: bool) -> Floats:
    """`pairs` has two columns: the number of each row's level, and the value to summarise."""

    def grouped(value: Value) -> tuple[Ints, Floats]:
        places, x = numeric(value)
        kept = ~np.isnan(places) & ~(skip_missing & np.isnan(x))
        return places[kept].astype(np.intp) - 1, x[kept]

    def medians(value: Value) -> Floats:
        places, x = grouped(value)
        groups = np.split(x[np.argsort(places)], np.cumsum(np.bincount(places, minlength=count))[:-1])
        return np.array([np.median(group) if len(group) else np.nan for group in groups])

    if summary == "median":
        return np.asarray(pairs.folded(medians, None))
    combine, start = {"min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}.get(summary, (np.add, 0.0))

    def tally(value: Value) -> tuple[Ints, Floats]:
        (places, x), totals = grouped(value), np.full(count, start)
        combine.at(totals, places, x)
        return np.bincount(places, minlength=count), totals

    sizes, totals = pairs.folded(tally, lambda one, other: (one[0] + other[0], combine(one[1], other[1])))
    scores = totals / sizes if summary == "mean" else sizes if summary == "length" else totals
    return np.where(sizes > 0, scores, np.nan)
