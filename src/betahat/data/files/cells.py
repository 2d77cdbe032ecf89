"""Rows of a file before their columns have types, and where each cell came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from betahat.arrays import Ints
from betahat.data.files.source import Format
from betahat.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Cells:
    path: str
    format: Format
    # Text, but for Parquet's columns and those that the parser found to hold nothing but plain numbers.
    frame: pl.DataFrame
    first_line: int
    # The rows that are not empty, if some are.
    kept: Ints | None = None
    # Gives `frame` as text throughout.
    reparse: Callable[[], pl.DataFrame] | None = None

    @property
    def height(self) -> int:
        return self.frame.height if self.kept is None else len(self.kept)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.frame if self.kept is None else self.frame[self.kept]

    @cached_property
    def written(self) -> pl.DataFrame:
        return replace(self, frame=self.reparse()).rows if self.reparse else self.rows

    def line(self, position: int) -> int:
        row = int(position if self.kept is None else self.kept[position])
        above = self.frame.head(row if self.format == "text" else 0)
        breaks = (own.str.count_matches("\n", literal=True).sum() for own in above if own.dtype == pl.String)
        return self.first_line + row + int(sum(breaks))

    def where(self, position: int) -> str:
        return f"{'line' if self.format == 'text' else 'row'} {self.line(position)}"

    def without_empty_rows(self) -> "Cells":
        first = self.frame.to_series(0)
        # Only a cell that sorts before "!" can be blank, and this is much quicker than stripping them all.
        if not first.has_nulls() and (first.dtype != pl.String or not (first < "!").any()):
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
            else first.is_null()
        )
        return replace(self, kept=np.flatnonzero(~is_empty.to_numpy())) if is_empty.any() else self
