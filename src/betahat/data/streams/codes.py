"""The codes of text columns, kept from one pass for the next.

Coding text takes several times as long as reading numbers, and its result is a byte for each row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.data.columns import Column, joined
from betahat.data.factor import Factor
from betahat.data.files.values import Values

MOST_BYTES = 200_000_000
_MOST_LEVELS = 127


def as_bytes(column: Column) -> Factor | None:
    if not (isinstance(column, Factor) and column.kind == "text" and len(column.levels) <= _MOST_LEVELS):
        return None
    return Factor(column.codes.astype(np.int8), column.levels, "text")


class KeptCodes:
    """By file and column, for all the files of one table."""

    def __init__(self) -> None:
        self._columns: dict[tuple[str, str], Factor] = {}
        self.room = MOST_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptCodes, ()

    def __contains__(self, key: tuple[str, str]) -> bool:
        return key in self._columns

    def keep(self, path: str, name: str, parts: Sequence[Factor | None]) -> None:
        coded = [part for part in parts if part is not None]
        whole = as_bytes(joined(coded)) if 0 < len(coded) == len(parts) else None
        if whole and len(whole) <= self.room:
            self._columns[path, name] = whole
            self.room -= len(whole)

    def values(self, path: str, name: str, rows: slice) -> Values:
        column = self._columns[path, name]
        # The code of a missing value, -1, picks the last.
        return Values(pl.Series([*column.levels, None], dtype=pl.String), column.codes[rows])
