"""The best subsets found so far."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.support.arrays import Array, Floats, Mask
from betahat.support.jit import helper

# Sums of squares this close are tied, and the subset with the earlier units wins.
TIE = 1e-11


class Board(NamedTuple):
    """A row for each number of units, with its best subsets in order.

    Where units differ in width, a row for each number of columns follows, because a criterion such
    as BIC charges for columns. Those rows use their first place only.
    """

    rss: Floats
    members: Array
    columns: Array
    # What a subset must beat to enter each row.
    bound: Floats
    most_units: int

    @staticmethod
    def empty(units: int, most_units: int, places: int, most_columns: int | None) -> "Board":
        rows = most_units + 1 + (0 if most_columns is None else most_columns + 1)
        members, columns = (
            np.zeros((rows, places, units), dtype=bool),
            np.zeros((rows, places), dtype=np.intp),
        )
        return Board(np.full((rows, places), np.inf), members, columns, np.full(rows, np.inf), most_units)

    def copy(self) -> "Board":
        return Board(
            self.rss.copy(), self.members.copy(), self.columns.copy(), self.bound.copy(), self.most_units
        )

    def entries(self, rows: slice) -> Iterator[tuple[float, Mask, int]]:
        """The sum of squares, the units and the number of columns of each subset in some rows."""
        filled = np.isfinite(self.rss[rows])
        found = (
            self.rss[rows][filled].tolist(),
            self.members[rows][filled],
            self.columns[rows][filled].tolist(),
        )
        return zip(*found, strict=True)


@helper
def limit(board: Board, units: int, columns: int) -> float:
    """The sum of squares above which a subset of this size is of no interest."""
    if units > board.most_units:
        return -np.inf
    by_columns = board.most_units + 1 + columns
    bound: float = board.bound[units]
    return max(bound, board.bound[by_columns]) if by_columns < len(board.bound) else bound


@helper
def _insert(board: Board, row: int, places: int, rss: float, members: Mask, columns: int) -> None:
    place = places
    for other in range(places - 1, -1, -1):
        first_difference = 0
        while (
            first_difference < len(members)
            and members[first_difference] == board.members[row, other, first_difference]
        ):
            first_difference += 1
        held = board.rss[row, other]
        if first_difference == len(members) and held < np.inf:
            return
        is_earlier = first_difference < len(members) and members[first_difference]
        if rss < held * (1 - TIE) or (rss <= held * (1 + TIE) and is_earlier):
            place = other
    for moved in range(places - 1, place - 1, -1):
        is_new = moved == place
        board.rss[row, moved] = rss if is_new else board.rss[row, moved - 1]
        board.columns[row, moved] = columns if is_new else board.columns[row, moved - 1]
        for unit in range(len(members)):
            board.members[row, moved, unit] = members[unit] if is_new else board.members[row, moved - 1, unit]


@helper
def record(board: Board, rss: float, members: Mask, units: int, columns: int) -> None:
    """Enter a subset wherever it is good enough."""
    if units > board.most_units:
        return
    if rss <= board.bound[units]:
        places = board.rss.shape[1]
        _insert(board, units, places, rss, members, columns)
        board.bound[units] = board.rss[units, places - 1] * (1 + 2 * TIE)
    first = board.most_units + 1 + columns
    if first < len(board.bound) and rss <= board.bound[first]:
        _insert(board, first, 1, rss, members, columns)
        # No criterion prefers a subset with more columns and a worse fit.
        for row in range(first, len(board.bound)):
            board.bound[row] = min(board.bound[row], rss * (1 + 2 * TIE))
