"""A few rows among which every level occurs.

Evaluating an expression on them gives its levels, in the order that all the rows would give. So the rules
for that order need no second version for streamed data.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import FIRST_ROWS, Factor
from betahat.data.table import Table, stacked
from betahat.errors import DataError
from betahat.support.arrays import Ints, Mask

MAX_LEVELS = 100_000
# The first rows are kept too, to show roughly where the numeric columns lie.
ORDINARY_ROWS = 64


class LevelSample(NamedTuple):
    table: Table
    # For each factor by its label, a row of the table for each of its levels.
    rows: Mapping[str, Mapping[str, int]]

    @staticmethod
    def of(
        table: Table, names: Sequence[str], factors: Mapping[str, Factor], used: Mask | None
    ) -> "LevelSample":
        rows = np.arange(min(table.height, FIRST_ROWS)) if used is None else np.flatnonzero(used)
        found = {label: _one_row_each(factor, used, rows) for label, factor in factors.items()}
        return _within_limit(_only(table, names, found, rows[:ORDINARY_ROWS].tolist(), 0))

    def merged(self, other: "LevelSample") -> "LevelSample":
        new = {
            label: {level: row for level, row in by_level.items() if level not in self.rows.get(label, ())}
            for label, by_level in other.rows.items()
        }
        ordinary = range(min(ORDINARY_ROWS - self.table.height, other.table.height))
        if not (ordinary or any(new.values())):
            return self
        more = _only(other.table, other.table.names, new, ordinary, self.table.height)
        rows = {
            label: {**self.rows.get(label, {}), **more.rows.get(label, {})} for label in {*self.rows, *new}
        }
        return _within_limit(LevelSample(stacked([self.table, more.table]), rows))


def _one_row_each(factor: Factor, used: Mask | None, rows: Ints) -> dict[str, int]:
    found = np.full(len(factor.levels) + 1, -1)
    found[factor.codes[rows[:FIRST_ROWS]]] = rows[:FIRST_ROWS]
    if found[:-1].min(initial=0) < 0:
        rows = np.arange(len(factor)) if used is None else rows
        found[factor.codes[rows]] = rows
    return {level: row for level, row in zip(factor.levels, found.tolist(), strict=False) if row >= 0}


def _only(
    table: Table,
    names: Sequence[str],
    rows: Mapping[str, Mapping[str, int]],
    ordinary: Iterable[int],
    first: int,
) -> LevelSample:
    """The levels' rows and the ordinary ones, numbered from `first`."""
    kept = sorted({*ordinary, *(row for by_level in rows.values() for row in by_level.values())})
    place = {row: first + k for k, row in enumerate(kept)}
    return LevelSample(
        table.edited(names, np.array(kept, dtype=np.intp), {}),
        {label: {level: place[row] for level, row in by_level.items()} for label, by_level in rows.items()},
    )


def _within_limit(level_sample: LevelSample) -> LevelSample:
    for label, by_level in level_sample.rows.items():
        if len(by_level) > MAX_LEVELS:
            raise DataError(
                f"{label} has over {MAX_LEVELS:,} levels, which is the limit for streamed data. "
                "If it should hold numbers, correct the cells that do not."
            )
    return level_sample
