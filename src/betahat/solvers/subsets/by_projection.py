"""Searches that build subsets by projection: every small one, or one unit at a time in either direction."""

from collections.abc import Callable, Iterable, Iterator
from math import comb

import numpy as np

from betahat.linalg.projection import Groups, bounds_of
from betahat.linalg.triangle import Triangle
from betahat.solvers.subsets.best import TIE, BestSubsets, limit, record
from betahat.support.arrays import Floats, Ints, Mask

# A difference of sums of squares below this share of them is computed again from residuals.
_CANCELLED = 1e-5
_PAIRS_AT_ONCE = 250_000


def _with(members: Mask, unit: int, present: bool = True) -> Mask:
    changed = members.copy()
    changed[unit] = present
    return changed


def _additions(units: Groups) -> tuple[Ints, Floats]:
    """The rank that each unit would add, and the sum of squares left. It is infinite for a useless column."""
    total = units.target @ units.target
    ranks, gains = units.explained()
    left = total - gains
    for unit in np.flatnonzero(left < _CANCELLED * total).tolist():
        directions = units.directions(unit)
        left[unit] = np.sum((units.target - (directions @ units.target) @ directions) ** 2)
    return ranks, np.where((ranks == 0) & (np.diff(units.bounds) == 1), np.inf, left)


def _offer(
    best: BestSubsets, members: Mask, places: Ints, rss: Floats, columns: Ints, present: bool = True
) -> None:
    """Record the good ones among the subsets that differ from `members` in one of `places`."""
    size = int(members.sum()) + (1 if present else -1)
    fewest = int(columns.min())
    for k in np.argsort(rss, kind="stable").tolist():
        if rss[k] == np.inf or rss[k] > limit(best, size, fewest):
            break
        record(best, float(rss[k]), _with(members, places[k], present), size, int(columns[k]))


def enumeration_seconds(units: Groups, most: int) -> float:
    """Roughly how long `every_subset` would take, for choosing between it and branch and bound."""
    count = len(units)
    visits = sum(comb(count, size) for size in range(max(most - units.are_single, 1)))
    return min(visits, 10**30) * 1e-4 + min(comb(count, most), 10**30) * 1e-8


def every_subset(units: Groups, best: BestSubsets, report: Callable[[int], None]) -> None:
    """Try each subset up to the largest size. It needs no bound, so there may be more columns than rows."""

    def extend(members: Mask, size: int, columns: int, later: Groups, places: Ints) -> None:
        ranks, rss = _additions(later)
        _offer(best, members, places, rss, columns + ranks)
        report(len(places))
        if size + 1 >= best.most_units:
            return
        useful = np.flatnonzero(rss[:-1] < np.inf)
        firsts: Iterable[int] = useful.tolist()
        if size + 2 == best.most_units and later.are_single:
            report(comb(len(places), 2))
            firsts = _promising_firsts(later, useful, rss, lambda: limit(best, size + 2, columns + 2))
        for unit in firsts:
            rest = later.only(np.arange(unit + 1, len(later))).after(later.directions(unit))
            extend(_with(members, places[unit]), size + 1, columns + ranks[unit], rest, places[unit + 1 :])

    if len(units) and best.most_units:
        extend(np.zeros(len(units), dtype=bool), 0, 0, units, np.arange(len(units)))


def _promising_firsts(units: Groups, firsts: Ints, rss: Floats, bound: Callable[[], float]) -> Iterator[int]:
    """The columns that, with a later one, might beat the bound, judged from all pairs' correlations."""
    norms = np.linalg.norm(units.vectors, axis=1)
    unit = units.vectors / np.where(norms > units.tolerance, norms, np.inf)[:, None]
    along, total = unit @ units.target, units.target @ units.target
    step = max(_PAIRS_AT_ONCE // len(units), 1)
    for some in (firsts[start : start + step] for start in range(0, len(firsts), step)):
        start = some[0] + 1
        correlation = unit[some] @ unit[start:].T
        gain = along[start:] - correlation * along[some, None]
        # The allowances make up for rounding, so that no pair's gain is underestimated.
        gain = (gain * gain + 1e-13 * total) / np.maximum((1 - 1e-13) - correlation * correlation, 1e-30)
        gain[some[:, None] >= np.arange(start, len(units))] = 0.0
        least = rss[some] - gain.max(axis=1)
        for k in np.argsort(least).tolist():
            if least[k] > bound():
                break
            yield int(some[k])


def forward(units: Groups, best: BestSubsets, report: Callable[[int], None]) -> None:
    """Add the unit that helps most, again and again."""
    members, places, columns = np.zeros(len(units), dtype=bool), np.arange(len(units)), 0
    for _ in range(best.most_units):
        ranks, rss = _additions(units)
        _offer(best, members, places, rss, columns + ranks)
        report(len(places))
        chosen = int(np.argmax(rss <= rss.min() * (1 + TIE)))
        if rss[chosen] == np.inf:
            return
        members, columns = _with(members, places[chosen]), columns + ranks[chosen]
        others = np.delete(np.arange(len(places)), chosen)
        units, places = units.only(others).after(units.directions(chosen)), places[others]


def backward(units: Groups, best: BestSubsets, report: Callable[[int], None]) -> None:
    """Drop the unit that helps least, again and again. Aliased columns are left out from the start."""
    triangle = Triangle(np.vstack([units.vectors, units.target]).T, units.tolerance)
    whole = triangle.select(np.arange(len(units.vectors)))
    widths = np.add.reduceat(whole.kept.astype(np.intp), units.bounds[:-1])
    members, places = widths > 0, np.flatnonzero(widths)
    # What these groups explain is what dropping each unit would cost.
    dual = Groups(whole.inverse[whole.kept], whole.effects, bounds_of(widths[places]), np.zeros(whole.rank))
    rss, columns = whole.rss, whole.rank
    record(best, rss, members, len(places), columns)
    while len(places):
        ranks, costs = dual.explained()
        _offer(best, members, places, rss + costs, columns - ranks, present=False)
        report(len(places))
        worst = int(costs.argmin())
        members[places[worst]] = False
        rss, columns = rss + costs[worst], columns - ranks[worst]
        others = np.delete(np.arange(len(places)), worst)
        dual, places = dual.only(others).after(dual.directions(worst)), places[others]
