"""Rows that sum up the others, and would be fitted as if they were observations."""

import re

import polars as pl

from betahat.data.files.cells import Cells
from betahat.data.files.header import Header
from betahat.data.files.numbers import cast
from betahat.data.files.options import ReadOptions, option
from betahat.errors import DataError

_TOTAL = r"(grand |sub-? ?)?totals?|totale|totaal|total général|gesamt(summe|ergebnis)?|insgesamt|summe"
_IS_TOTAL = re.compile(rf"\W*({_TOTAL})( ?\(.*\))?\W*", re.IGNORECASE).fullmatch
# These can be ordinary levels, so they count only where no other row has them.
_IS_SUMMARY = re.compile(r"\W*(sum|mean|average|overall|totals? .*|.* total)\W*", re.IGNORECASE).fullmatch
_LAST_ROWS = 200


def _labelled(cells: Cells) -> tuple[int, int, str] | None:
    """The row, column and text of a label. A file with subtotals has some near its end."""
    tail = cells.rows.tail(_LAST_ROWS)
    for place, column in enumerate(tail):
        if column.dtype != pl.String:
            continue
        labels = column.to_list()
        for row in range(0 if place < 2 else max(len(labels) - 3, 0), len(labels)):
            label = labels[row] or ""
            is_summary = (
                row == len(labels) - 1 and row > 2 and _IS_SUMMARY(label) and labels.count(label) == 1
            )
            if is_summary or _IS_TOTAL(label):
                return cells.height - len(labels) + row, place, label.strip()
    return None


def _summed(cells: Cells, decimal: str) -> tuple[int, int, str] | None:
    """The same for a last row whose numbers are all their columns' sums, beyond what chance would do."""

    def numbers(column: pl.Series) -> pl.Series:
        if column.dtype == pl.String:
            column = column.str.strip_chars().str.replace(decimal, ".", literal=True)
        return cast(column, pl.Float64)

    sums = []
    for place, column in enumerate(cells.rows):
        *before, last = numbers(column.tail(10)).to_list()
        if last is None or last != last:
            continue
        # Nearly every file is cleared by its last few rows.
        if min(filter(None, before), default=0) > 0 and last < 0.99 * sum(filter(None, before)):
            return None
        above = numbers(column).head(-1).fill_nan(None)
        if not abs(above.sum() - last) <= 1e-5 * abs(last) + 1e-9:
            return None
        if (above != 0).sum() >= 3:
            sums.append(place)
    is_beyond_chance = len(sums) > 1 or (sums and cells.height > 10)
    return (cells.height - 1, sums[0], str(cells.rows[-1, sums[0]])) if is_beyond_chance else None


def check_totals(cells: Cells, header: Header, options: ReadOptions, decimal: str, *, is_whole: bool) -> None:
    """`cells` are the last of a file, or all of it."""
    if options.keep_totals or cells.height < 2:
        return
    if found := _labelled(cells) or (is_whole and _summed(cells, decimal)):
        row, place, text = found
        after = cells.height - row
        remedy = (
            f"Leave it out with {option('skip_last', options.skip_last + after)}"
            if after <= 3 and row
            else "Remove such rows"
        )
        raise DataError(
            f"In {cells.path}, {cells.where(row)} looks like a row of totals: column "
            f"{header.labels[place] or place + 1!r} has {text!r}. {remedy} or, if it is an observation, "
            f"use {option('keep_totals', True)}."
        )
