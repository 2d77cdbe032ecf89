"""Rows of a file before their columns have types, and where each cell came from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.data.factor import level_name
from betahat.data.files.source import Format
from betahat.support.arrays import Ints
from betahat.support.lazy import cached_property


class AmbiguousCell(Exception):
    """A fault found by code that does not know where the cell lies.

    `problem` follows the cell's text in a sentence. With `is_text`, the column may be meant as text.
    """

    def __init__(self, place: int, problem: str, *, is_text: bool = False) -> None:
        self.place, self.problem, self.is_text = place, problem, is_text


def first(mask: pl.Series) -> int | None:
    return int(mask.arg_true()[0]) if mask.any() else None


class Labels(NamedTuple):
    """The level that each stored value stands for, in the order of the levels."""

    by_value: Mapping[Any, str]
    is_ordered: bool = False

    @staticmethod
    def of_levels(levels: Iterable[Any], is_ordered: bool) -> "Labels":
        return Labels({level: level_name(level) for level in levels if level is not None}, is_ordered)


@dataclass(frozen=True, eq=False)
class Cells:
    path: str
    format: Format
    # Text, unless the format has types or the parser found nothing but plain numbers in the column.
    frame: pl.DataFrame
    first_line: int
    # The rows that are not empty, if some are.
    kept: Ints | None = None
    # Gives `frame` as text throughout.
    reparse: Callable[[], pl.DataFrame] | None = None
    labels: Mapping[str, Labels] = field(default_factory=dict)
    # The columns of a sheet in which every cell is stored as text.
    text_columns: frozenset[int] = frozenset()

    @property
    def has_types(self) -> bool:
        return self.format not in ("text", "excel")

    @property
    def height(self) -> int:
        return self.frame.height if self.kept is None else len(self.kept)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.frame if self.kept is None else self.frame[self.kept]

    @cached_property
    def written(self) -> pl.DataFrame:
        return replace(self, frame=self.reparse()).rows if self.reparse else self.rows

    def rows_above(self, position: int) -> int:
        """Empty ones included."""
        return int(position if self.kept is None else self.kept[position])

    def line(self, position: int) -> int:
        row = self.rows_above(position)
        above = self.frame.head(row if self.format == "text" else 0)
        breaks = (
            cells.str.count_matches("\n", literal=True).sum() for cells in above if cells.dtype == pl.String
        )
        return self.first_line + row + int(sum(breaks))

    def where(self, position: int) -> str:
        return f"{'line' if self.format == 'text' else 'row'} {self.line(position)}"

    def without_empty_rows(self) -> "Cells":
        left = self.frame.to_series(0)
        # Only a cell that sorts before "!" can be blank, and this is much quicker than stripping them all.
        if not left.has_nulls() and (left.dtype != pl.String or not (left < "!").any()):
            return self
        blank = (
            pl.col(name).str.strip_chars().fill_null("") == ""
            if dtype == pl.String
            else pl.col(name).is_null()
            for name, dtype in self.frame.schema.items()
        )
        # In a file of one column, "" is how a missing value is told from an empty line.
        is_empty = (
            self.frame.select(pl.all_horizontal(blank)).to_series()
            if self.frame.width > 1
            else left.is_null()
        )
        return replace(self, kept=np.flatnonzero(~is_empty.to_numpy())) if is_empty.any() else self
