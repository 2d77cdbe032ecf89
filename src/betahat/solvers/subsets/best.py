"""The best subsets found so far."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Array, Floats, Mask
from betahat.support.jit import helper

# Sums of squares this close are tied, and the subset with the earlier units wins.
TIE = 1e-11


class BestSubsets(NamedTuple):
    """A table with a row for each number of units, and a place in it for the best subset, the next, and on.

    Where units differ in width, a row for each number of columns follows, because a criterion such
    as BIC counts columns. Those rows use their first place only.
    """

    # For each row and place: the residual sum of squares, a mask of the units, and the number of columns.
    rss: Floats
    members: Array
    columns: Array
    # The sum of squares that a subset must beat to enter each row.
    bound: Floats
    most_units: int

    @staticmethod
    def empty(units: int, most_units: int, places: int, most_columns: int | None) -> "BestSubsets":
        rows = most_units + 1 + (0 if most_columns is None else most_columns + 1)
        rss, members = np.full((rows, places), np.inf), np.zeros((rows, places, units), dtype=bool)
        return BestSubsets(rss, members, np.zeros(rss.shape, np.intp), np.full(rows, np.inf), most_units)

    def entries(self, rows: slice) -> Iterator[tuple[float, Mask, int]]:
        """The sum of squares, the units and the number of columns of each subset in some rows."""
        filled = np.isfinite(self.rss[rows])
        rss, members, columns = (values[rows][filled] for values in (self.rss, self.members, self.columns))
        return zip(rss.tolist(), members, columns.tolist(), strict=True)


@helper
def limit(best: BestSubsets, units: int, columns: int) -> float:
    """The sum of squares above which a subset of this size is of no interest."""
    if units > best.most_units:
        return -np.inf
    by_columns = best.most_units + 1 + columns
    bound: float = best.bound[units]
    return max(bound, best.bound[by_columns]) if by_columns < len(best.bound) else bound


@helper
def _insert(best: BestSubsets, row: int, places: int, rss: float, members: Mask, columns: int) -> None:
    """Put a subset in its place in a row and move the worse ones down, unless it is there already."""
    place = places
    for other in range(places - 1, -1, -1):
        first_difference = 0
        while (
            first_difference < len(members)
            and members[first_difference] == best.members[row, other, first_difference]
        ):
            first_difference += 1
        held = best.rss[row, other]
        if first_difference == len(members) and held < np.inf:
            return
        is_earlier = first_difference < len(members) and members[first_difference]
        if rss < held * (1 - TIE) or (rss <= held * (1 + TIE) and is_earlier):
            place = other
    for moved in range(places - 1, place - 1, -1):
        is_new = moved == place
        best.rss[row, moved] = rss if is_new else best.rss[row, moved - 1]
        best.columns[row, moved] = columns if is_new else best.columns[row, moved - 1]
        for unit in range(len(members)):
            best.members[row, moved, unit] = members[unit] if is_new else best.members[row, moved - 1, unit]


@helper
def record(best: BestSubsets, rss: float, members: Mask, units: int, columns: int) -> None:
    """Enter a subset wherever it is good enough."""
    if units > best.most_units:
        return
    if rss <= best.bound[units]:
        places = best.rss.shape[1]
        _insert(best, units, places, rss, members, columns)
        best.bound[units] = best.rss[units, places - 1] * (1 + 2 * TIE)
    first = best.most_units + 1 + columns
    if first < len(best.bound) and rss <= best.bound[first]:
        _insert(best, first, 1, rss, members, columns)
        # No criterion prefers a subset with more columns and a worse fit.
        for row in range(first, len(best.bound)):
            best.bound[row] = min(best.bound[row], rss * (1 + 2 * TIE))
