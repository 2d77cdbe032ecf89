"""Exact order statistics in a few passes and bounded memory (after Munro and Paterson, 1980).

A pass sketches the values within each rank's bracket. The sketch bounds its own error, and so gives a
bracket some thousand times narrower, until one is small enough to be held whole.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.support.arrays import Floats, Ints

# How many values are kept: in all, and from one part for one bracket.
MOST_KEPT = 2_000_000
MOST_FROM_A_PART = 4_096


class Sketch(NamedTuple):
    """A thinned sample of sorted values. Each stands for `counts` values, of which it is the largest."""

    values: Floats
    counts: Ints
    # At most this many values lie below a kept one without being counted there.
    error: int

    @staticmethod
    def of(ordered: Floats, most: int) -> "Sketch":
        stride = -(-len(ordered) // most) or 1
        ends = np.arange(len(ordered), 0, -stride)[::-1]
        return Sketch(ordered[ends - 1], np.diff(ends, prepend=0), stride - 1)

    def in_order(self) -> tuple[Floats, Ints]:
        """The values, and how many values are known to be at or below each."""
        order = np.argsort(self.values, kind="stable")
        return self.values[order], np.cumsum(self.counts[order])

    def merged(self, other: "Sketch", most: int) -> "Sketch":
        both = Sketch(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.counts, other.counts]),
            self.error + other.error,
        )
        if len(both.values) <= most:
            return both
        values, below = both.in_order()
        stride = int(-(-below[-1] // (most // 2)))
        kept = np.unique(np.searchsorted(below, np.arange(below[-1], 0, -stride)))
        return Sketch(values[kept], np.diff(below[kept], prepend=0), both.error + stride - 1)


# For each bracket, how many values are at or below its lower end, and a sketch of those strictly inside.
Found: TypeAlias = list[tuple[int, Sketch]]
Pass: TypeAlias = Callable[[Callable[[Floats], Found], Callable[[Found, Found], Found]], Found]


def _narrowed(sketch: Sketch, ranks: Ints, low: float, high: float) -> Floats:
    """Rows of a lower and an upper bound for the values of these ranks, which lie between low and high."""
    values, below = sketch.in_order()
    upper = np.searchsorted(below, ranks + 1)
    lower = np.searchsorted(below, ranks - sketch.error, side="right") - 1
    bounds = np.concatenate([[low], values, [high]])
    return np.column_stack([bounds[(lower if sketch.error else upper) + 1], bounds[upper + 1]])


def order_statistics(one_pass: Pass, sketch: Sketch, low: float, high: float, ranks: Ints) -> Floats:
    """The values of some ranks from zero, given a sketch of all the values, and their least and greatest."""
    brackets = _narrowed(sketch, ranks, low, high)
    brackets[ranks == 0], brackets[ranks == sketch.counts.sum() - 1] = low, high
    while len(open_ := np.flatnonzero(brackets[:, 0] < brackets[:, 1])):
        distinct, which = np.unique(brackets[open_], axis=0, return_inverse=True)
        for place, (below, inside) in enumerate(_look_inside(one_pass, distinct)):
            here = open_[which.reshape(-1) == place]
            (low, high), rest = distinct[place], ranks[here] - below
            brackets[here] = _narrowed(inside, rest, low, high)
            brackets[here[rest < 0]], brackets[here[rest >= inside.counts.sum()]] = low, high
    return brackets[:, 0]


def _look_inside(one_pass: Pass, brackets: Floats) -> Found:
    most = max(MOST_KEPT // len(brackets), 64)
    from_a_part = min(MOST_FROM_A_PART, most)

    def work(values: Floats) -> Found:
        ordered = np.sort(values)
        starts, stops = ordered.searchsorted(brackets[:, 0], "right"), ordered.searchsorted(brackets[:, 1])
        pairs = zip(starts.tolist(), stops.tolist(), strict=True)
        return [(start, Sketch.of(ordered[start:stop], from_a_part)) for start, stop in pairs]

    def merge(one: Found, other: Found) -> Found:
        return [(a[0] + b[0], a[1].merged(b[1], most)) for a, b in zip(one, other, strict=True)]

    return one_pass(work, merge)
