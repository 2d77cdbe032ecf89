"""The least value, or a zero, of a smooth function of one number.

SciPy's searches take longer to import than most fits, and cannot start from values that are known already.
"""

from collections.abc import Callable, Mapping
from math import copysign, inf, nan

_GOLDEN = (3 - 5**0.5) / 2
_MOST_STEPS = 200


def minimise(
    function: Callable[[float], float],
    known: Mapping[float, float],
    low: float,
    high: float,
    precision: float,
) -> tuple[float, float]:
    """A local minimum between `low` and `high`, and its value, from three or more `known` values.

    Brent's (1973) method takes parabolas or golden sections. The function's curvature should change
    little over one unit. Its values may be infinite.
    """
    values, last, earlier = dict(known), inf, inf
    best = min((x for x in values if low <= x <= high), key=values.__getitem__)
    for _ in range(_MOST_STEPS):
        one, other = sorted(values, key=lambda x: abs(x - best))[1:3]
        left = max((x for x in values if x < best), default=low) - best
        right = min((x for x in values if x > best), default=high) - best
        if max(-left, right) <= precision:
            break
        first, second = ((values[near] - values[best]) / (near - best) for near in (one, other))
        curvature = (first - second) / (one - other)
        step = (one - best - first / curvature) / 2 if 0 < curvature < inf else nan
        # The parabola's vertex is out by less than the product of the neighbours' distances.
        is_sure, wider = abs((one - best) * (other - best)) <= 2 * precision, max(left, right, key=abs)
        if is_sure and abs(step) <= precision / 2:
            break
        if not is_sure and abs(step) < 10 * precision:
            step = copysign(10 * precision, wider)
        if not (left < step < right and abs(step) < earlier / 2):
            step = _GOLDEN * wider
        # Far bounds are neared by doubling.
        step = copysign(min(abs(step), 2 * (max(values) - min(values))), step)
        values[best + step], last, earlier = function(best + step), abs(step), last
        if values[best + step] < values[best]:
            best += step
    return best, values[best]


def root(function: Callable[[float], float], one: float, other: float, precision: float) -> float:
    """A zero between two points, at just one of which the function is positive.

    Chandrupatla's (1997) method interpolates the inverse where that is safe, and otherwise bisects.
    """
    # The bracket runs from the latest point, a, to b. The point c has just left it.
    a, b, fa, fb = one, other, function(one), function(other)
    share = fa / (fa - fb)
    for _ in range(_MOST_STEPS):
        if fa == 0 or (margin := precision / 2 + 1e-15 * abs(a)) >= abs(b - a) / 2:
            break
        least = margin / abs(b - a)
        value = function(x := a + min(max(least, share), 1 - least) * (b - a))
        c, fc, b, fb = (a, fa, b, fb) if (value > 0) == (fa > 0) else (b, fb, a, fa)
        a, fa = x, value
        along, up, share = (a - b) / (c - b), (fa - fb) / (fc - fb), 0.5
        if up**2 < along and (1 - up) ** 2 < 1 - along:
            share = fa / (fb - fc) * (fc / (fb - fa) - (c - a) / (b - a) * fb / (fc - fa))
    return float(a if abs(fa) < abs(fb) else b)
