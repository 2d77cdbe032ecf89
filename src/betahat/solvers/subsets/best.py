"""The best subsets found so far."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Array, Floats, Mask
from betahat.support.jit import each_row, helper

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

    def merge(self, other: "BestSubsets") -> None:
        """Enter what a copy of the table has found since."""
        is_new = np.isfinite(other.rss) & (other.members != self.members).any(axis=2)
        is_new &= other.rss <= self.bound[:, None]
        for rss, members, columns in zip(
            other.rss[is_new], other.members[is_new], other.columns[is_new], strict=True
        ):
            record(self, rss, members, int(members.sum()), columns)


@helper
def limit(best: BestSubsets, units: int, columns: int) -> float:
    """The sum of squares above which a subset of this size is of no interest."""
    if units > best.most_units:
        return -np.inf
    by_columns = best.most_units + 1 + columns
    bound: float = best.bound[units]
    if by_columns < len(best.bound) and best.bound[by_columns] > bound:
        bound = best.bound[by_columns]
    return bound


@helper
def record(best: BestSubsets, rss: float, members: Mask, units: int, columns: int) -> None:
    """Enter a subset in its rows, where it is good enough and new, and move the worse ones down."""
    for row in (units, best.most_units + 1 + columns):
        if units > best.most_units or row >= len(best.bound) or rss > best.bound[row]:
            continue
        place = places = best.rss.shape[1] if row == units else 1
        for other in range(places - 1, -1, -1):
            held, differs = best.rss[row, other], 0
            while differs < len(members) and members[differs] == best.members[row, other, differs]:
                differs += 1
            is_same = differs == len(members)
            if is_same and held < np.inf:
                place = places
                break
            if rss < held * (1 - TIE) or (rss <= held * (1 + TIE) and members[differs]):
                place = other
        for moved in range(places - 1, place - 1, -1):
            is_new = moved == place
            best.rss[row, moved] = rss if is_new else best.rss[row, moved - 1]
            best.columns[row, moved] = columns if is_new else best.columns[row, moved - 1]
            source = members if is_new else best.members[row, moved - 1]
            for unit in each_row(len(members)):
                best.members[row, moved, unit] = source[unit]
        if row == units:
            best.bound[row] = best.rss[row, places - 1] * (1 + 2 * TIE)
            continue
        # No criterion prefers a subset with more columns and a worse fit.
        for wider in range(row, len(best.bound)):
            if rss * (1 + 2 * TIE) < best.bound[wider]:
                best.bound[wider] = rss * (1 + 2 * TIE)
