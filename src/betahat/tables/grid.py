"""What every format is written from: rows of cells, with a title and notes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from betahat.errors import BetahatError
from betahat.support import text

MAX_CELLS = 1_000_000
MAX_DIGITS = 17
_DECIMAL = re.compile(r"\(?-?[\d,]+(\.\d+)?")


class Cell(NamedTuple):
    text: str = ""
    # The number at full precision, for a spreadsheet. It is None for words, which every format escapes.
    value: float | None = None
    # Stars, or a closing bracket. They hang to the right of the aligned digits.
    mark: str = ""


Row: TypeAlias = Sequence[Cell]


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    # Runs of rows, with a rule between one and the next.
    sections: Sequence[Sequence[Row]]
    # For each column, whether it is flush left.
    is_words: Sequence[bool]
    notes: Sequence[str] = ()
    title: str = ""

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section]


class Alignment(NamedTuple):
    """What a column needs for its decimal points to line up when it is flush right."""

    # The most characters from a point on, and the longest mark.
    tail: int
    mark: int

    def lacking(self, cell: Cell) -> str:
        """The point and zeros whose room must be left after this cell."""
        tail = _tail(cell)
        return "" if tail is None else ".".ljust(self.tail, "0")[tail : self.tail]


def _tail(cell: Cell) -> int | None:
    found = cell.value is not None and _DECIMAL.fullmatch(cell.text)
    return len(found[1] or "") if found else None


def alignments(grid: Grid) -> list[Alignment]:
    columns = list(zip(*grid.rows, strict=True)) or [()] * len(grid.header)
    return [
        Alignment(
            max((_tail(cell) or 0 for cell in column), default=0),
            max((len(cell.mark) for cell in column), default=0),
        )
        for column in columns
    ]


def number_cell(column: str, value: float, digits: int) -> Cell:
    """A number, in the form that suits a column of this name."""
    if isinstance(value, int):
        return Cell(str(value), value)
    if math.isnan(value):
        return Cell()
    if column == "df" or column.startswith("df_"):
        return Cell(text.degrees(value), value)
    return Cell(text.p_value(value) if column == "p_value" else text.number(value, digits), value)


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise BetahatError(
            f"A formatted table has {MAX_CELLS:,} cells at most, and this would have {rows * columns:,}. "
            "Take fewer rows, or write them as plain data."
        )
