"""Kernel sums over one side of each target, in time that does not depend on the bandwidth.

Nearby targets form a group with one origin. A distance is then s + v, with s the target's part and v the
point's, so a series in s gives a target's sums from running sums of powers of v. These start at the group's
first target and run outwards, once each way. So they hold only points in the window, and nothing is ever
subtracted from them.
"""

from math import exp

import numpy as np

from betahat.support.arrays import Floats, Ints
from betahat.support.jit import Kernel, add_four_at, dot, helper, pick


@helper
def _add_point(moments: Floats, v: float, weight: float, y: float) -> None:
    """The first half of `moments` sums weight * v ** k, and the second half that times y."""
    half, square = len(moments) // 2, v * v
    powers = (1.0, v, square, square * v)
    for k in range(0, half, 4):
        add_four_at(moments, k, weight, powers)
        add_four_at(moments, half + k, weight * y, powers)
        weight *= square * square


@helper
def _expand(terms: Floats, coefficients: Floats, is_normal: bool, s: float) -> None:
    """Set `terms` to the kernel's coefficients as a series in v."""
    count = len(coefficients)
    for k in range(len(terms)):
        terms[k] = 0.0
    if is_normal:
        scale, square = exp(-0.5 * s * s), s * s
        for k in range(0, count, 4):
            four = (
                pick(coefficients, k),
                pick(coefficients, k + 1) * s,
                pick(coefficients, k + 2) * square,
                pick(coefficients, k + 3) * square * s,
            )
            add_four_at(terms, k, scale, four)
            scale *= square * square
    else:
        for k in range(count - 1, -1, -1):
            for j in range(count - 1 - k, 0, -1):
                terms[j] = pick(terms, j) * s + pick(terms, j - 1)
            terms[0] = terms[0] * s + coefficients[k]


@helper
def _add_sums(out: Floats, i: int, terms: Floats, moments: Floats, s: float) -> None:
    count, half = len(terms), len(moments) // 2
    total, of_y = dot(terms, moments[:count]), dot(terms, moments[half : half + count])
    out[0, i] += moments[0]
    out[1, i] += total
    out[2, i] += of_y
    if len(out) > 3:
        of_v = dot(terms, moments[1 : 1 + count])
        out[3, i] += 2 * (s * s * moments[0] + moments[2])
        out[4, i] += dot(terms, moments[2 : 2 + count]) + s * (2 * of_v + s * total)
        out[5, i] += of_v + s * total
        out[6, i] += dot(terms, moments[half + 1 : half + 1 + count]) + s * of_y


@Kernel
def count_below(out: Ints, x: Floats, edges: Floats) -> None:
    """Set `out` to x.searchsorted(edges), in one pass over both if the edges all but ascend."""
    count = 0
    for i in range(len(edges)):
        while count < len(x) and x[count] < edges[i]:
            count += 1
        while count > 0 and x[count - 1] >= edges[i]:
            count -= 1
        out[i] = count


def workspace(out: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """The last two arguments of `add_sums_below`."""
    terms = np.zeros((len(coefficients) + 3) // 4 * 4)
    return terms, np.zeros(2 * (len(terms) + (4 if len(out) > 3 else 0)))


@Kernel
def add_sums_below(
    out: Floats,
    x: Floats,
    y: Floats,
    weights: Floats,
    targets: Floats,
    starts: Ints,
    stops: Ints,
    coefficients: Floats,
    is_normal: bool,
    unit: float,
    terms: Floats,
    moments: Floats,
) -> None:
    """Add sums over the points from starts[i] up to stops[i] to out[:, i]. Points and targets ascend.

    With k a point's weight times the kernel and d its distance in units, the rows of `out` are a size that
    bounds the rounding in Σk, then Σk and Σky. Any others are such a size for Σkd², then Σkd², Σkd and Σkdy.
    """
    # These keep |s| within 1 for the normal kernel, and |s| + |v| within 1 for a polynomial.
    span, middle = (2 * unit, 0.5) if is_normal else (unit / 2, 0.0)
    first = 0
    while first < len(targets):
        last = first
        while (
            last + 1 < len(targets)
            and targets[last + 1] - targets[first] <= span
            and starts[last + 1] <= stops[first]
        ):
            last += 1
        origin = targets[first] + middle * (targets[last] - targets[first])
        for step in (-1, 1):
            for k in range(len(moments)):
                moments[k] = 0.0
            edge = stops[first]
            for turn in range(last + 1 - first):
                i = first + turn if step > 0 else last - turn
                while edge != (stops[i] if step > 0 else starts[i]):
                    j = edge if step > 0 else edge - 1
                    v = (origin - x[j]) / unit
                    _add_point(moments, v, weights[j] * (exp(-0.5 * v * v) if is_normal else 1.0), y[j])
                    edge += step
                if edge != stops[first]:
                    s = (targets[i] - origin) / unit
                    _expand(terms, coefficients, is_normal, s)
                    _add_sums(out, i, terms, moments, s)
        first = last + 1
