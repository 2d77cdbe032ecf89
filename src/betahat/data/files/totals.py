"""Rows that sum up the others, and would be fitted as if they were observations."""

import re
from itertools import pairwise

import numpy as np
import polars as pl

from betahat.data.files.cells import Cells
from betahat.data.files.header import Header
from betahat.data.files.numbers import cast, without_units
from betahat.data.files.options import ReadOptions, option
from betahat.data.files.spellings import IS_AMOUNT
from betahat.errors import DataError

_TOTAL = r"(grand |sub-? ?)?totals?|totale|totaal|total général|gesamt(summe|ergebnis)?|insgesamt|summe"
_IS_TOTAL = re.compile(rf"\W*({_TOTAL})( ?\(.*\))?\W*", re.IGNORECASE).fullmatch
# These can be ordinary levels, so they count only where no other row has them.
_IS_SUMMARY = re.compile(r"\W*(sum|mean|average|overall|totals? .*|.* total)\W*", re.IGNORECASE).fullmatch
# Spreadsheets put a group's name beside these.
_OF_GROUP = rf"{_TOTAL}|sum|average|mean|count|ergebnis"
_GROUP = re.compile(
    rf"(?P<before>.+?)[\s:-]+(?:{_OF_GROUP})\W*|(?:{_OF_GROUP})(?: for| of)?[\s:-]+(?P<after>.+)",
    re.IGNORECASE,
)
_HINT = re.compile("tota|gesamt|sum|average|mean|count|ergebnis|overall").search
_LAST_ROWS = 200


def _numbers(column: pl.Series, decimal: str) -> pl.Series:
    if column.dtype == pl.String and column.str.contains("[0-9]").any():
        grouping = r"[\s'.]" if decimal == "," else r"[\s',]"
        column = column.str.strip_chars()
        column = without_units(column) if column.str.contains(IS_AMOUNT).any() else column
        column = column.str.replace_all(grouping, "").str.replace(",", ".", literal=True)
    return cast(column, pl.Float64)


def _suspects(tail: pl.DataFrame) -> dict[int, list[int]]:
    """For each column of text that has any, the rows whose cell is empty or has a word for a total."""
    found = {}
    for place, column in enumerate(tail):
        cells = column.to_list() if column.dtype == pl.String else []
        odd = {cell for cell in set(cells) if not (cell and cell.strip()) or _HINT(cell.lower())}
        if odd:
            found[place] = [row for row, cell in enumerate(cells) if cell in odd]
    return found


def _labelled(suspects: dict[int, list[int]], tail: pl.DataFrame) -> dict[int, int]:
    """The rows that have the label of a total or a subtotal, and the column that holds it."""
    found, last = {}, tail.height - 1
    for place, rows in suspects.items():
        labels = [(cell or "").strip() for cell in tail.to_series(place).to_list()]
        for row in rows:
            label, group = labels[row], _GROUP.fullmatch(labels[row])
            is_rare = labels.count(label) == 1
            if (
                (_IS_TOTAL(label) and (place < 2 or row > last - 3))
                or (group and is_rare and (group["before"] or group["after"]) in labels)
                or (row == last > 2 and is_rare and _IS_SUMMARY(label))
            ):
                found[row] = place
    return found


def _subtotals(suspects: dict[int, list[int]], tail: pl.DataFrame, decimal: str) -> dict[int, int]:
    """As `_labelled`, for rows with an empty or a total's label, if several sum the rows above them."""
    suspects = {place: rows for place, rows in suspects.items() if 1 < len(rows) < tail.height / 2}
    if not suspects:
        return {}
    numbers = np.column_stack([_numbers(cells, decimal).to_numpy() for cells in tail])
    for place, rows in suspects.items():
        found = {}
        for above, row in pairwise([-1, *rows]):
            group, sums = numbers[above + 1 : row], numbers[row]
            is_filled = np.isfinite(sums) & np.isfinite(group).all(axis=0)
            group, sums = group[:, is_filled], sums[is_filled]
            if ((group != 0).sum(axis=0) > 1).any() and np.allclose(group.sum(axis=0), sums):
                found[row] = place
        if len(found) >= max(2, 0.7 * len(rows) - 1):
            return found
    return {}


def _summed(cells: Cells, decimal: str) -> dict[int, int]:
    """As `_labelled`, for a last row whose numbers are all their columns' sums, and not by chance."""
    sums = []
    for place, column in enumerate(cells.rows):
        *before, last = _numbers(column.tail(10), decimal).to_list()
        if last is None or last != last:
            continue
        # Nearly every file is cleared by its last few rows.
        if min(filter(None, before), default=0) > 0 and last < 0.99 * sum(filter(None, before)):
            return {}
        above = _numbers(column, decimal).head(-1).fill_nan(None)
        if not abs(above.sum() - last) <= 1e-5 * abs(last) + 1e-9:
            return {}
        if (above != 0).sum() >= 3:
            sums.append(place)
    is_beyond_chance = len(sums) > 1 or (sums and cells.height > 10)
    return {min(cells.height, _LAST_ROWS) - 1: sums[0]} if is_beyond_chance else {}


def check_totals(cells: Cells, header: Header, options: ReadOptions, decimal: str, *, is_whole: bool) -> None:
    """`cells` are the last of a file, or all of it."""
    if options.keep_totals or cells.height < 2:
        return
    # A file with subtotals has some near its end.
    tail = cells.rows.tail(_LAST_ROWS)
    suspects = _suspects(tail)
    found = _labelled(suspects, tail) or _subtotals(suspects, tail, decimal)
    if found := found or (_summed(cells, decimal) if is_whole else {}):
        row, place = min(found.items())
        after = tail.height - row
        # Nothing but totals and notes may go with it.
        is_at_end = row and all(
            below in found or sum(cell not in (None, "") for cell in tail.row(below)) < min(2, tail.width)
            for below in range(row, tail.height)
        )
        remedy = (
            f"Leave it out with {option('skip_last', options.skip_last + after)}"
            if is_at_end
            else "Remove such rows"
        )
        raise DataError(
            f"In {cells.path}, {cells.where(cells.height - after)} looks like a row of totals: column "
            f"{header.labels[place] or place + 1!r} has {str(tail[row, place] or '').strip()!r}. "
            f"{remedy} or, if it is an observation, "
            f"use {option('keep_totals', True)}."
        )
