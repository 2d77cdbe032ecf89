"""A column of labels, held as integer codes."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat.data.collation import collation_key
from betahat.errors import DataError
from betahat.support.arrays import Array, Floats, Ints, Mask, Rows
from betahat.support.text import r_number

MISSING = -1
# Looking here first settles which levels occur, in most data, without reading every row.
FIRST_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Factor:
    """`codes` index `levels`. The kind tells plain text from what someone declared to be a factor."""

    codes: Ints
    levels: tuple[str, ...]
    kind: Literal["text", "logical", "factor", "ordered"]
    # Whether it is text written in a formula.
    is_literal: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> "Factor":
        return replace(self, codes=self.codes[rows])

    @property
    def missing(self) -> Mask:
        return self.codes < 0

    def spread(self, per_level: Sequence[object] | Array, missing: object) -> Array:
        """Give each row the entry of `per_level` for its level."""
        return np.append(per_level, [missing]).take(self.codes)  # type: ignore[arg-type]

    def labels(self) -> Array:
        return self.spread(np.array(self.levels, dtype=object), None)

    def occurring(self) -> tuple[str, ...]:
        """The levels that some row has."""
        for codes in (self.codes[:FIRST_ROWS], self.codes):
            seen = np.zeros(len(self.levels) + 1, dtype=bool)
            seen[codes] = True
            if seen[:-1].all():
                return self.levels
        return tuple(level for level, occurs in zip(self.levels, seen, strict=False) if occurs)

    def outcomes(self) -> tuple[str, ...]:
        """A response's levels. Two that were declared both count, even if one never occurs."""
        return self.levels if len(self.levels) == 2 and self.kind != "text" else self.occurring()

    def with_levels(self, levels: tuple[str, ...]) -> "Factor":
        """The same labels under other codes. A label that is not among `levels` becomes missing."""
        if levels == self.levels:
            return self
        code = {level: place for place, level in enumerate(levels)}
        codes = np.array([code.get(level, MISSING) for level in self.levels], dtype=np.int32)
        return Factor(self.spread(codes, np.int32(MISSING)), levels, self.kind)


def merged(codes: Ints, labels: Sequence[str], kind: Literal["text", "factor", "ordered"]) -> Factor:
    """A factor from labels that may repeat. Plain text has no order of its own, so it is sorted."""
    levels = dict.fromkeys(labels)
    return Factor(codes, tuple(labels), kind).with_levels(
        tuple(sorted(levels, key=collation_key) if kind == "text" else levels)
    )


def sorted_levels(levels: Collection[str], *, by_value: bool) -> tuple[str, ...]:
    """Levels as text sorts or, if that is wanted and they all are numbers, as numbers do."""
    with suppress(ValueError):
        if by_value:
            return tuple(sorted(levels, key=lambda level: (float(level), level)))
    return tuple(sorted(levels, key=collation_key))


def logical(truth: Mask, missing: Mask | None = None) -> Factor:
    codes = truth.astype(np.int8)
    return Factor(
        codes if missing is None else np.where(missing, MISSING, codes), ("FALSE", "TRUE"), "logical"
    )


def level_name(value: object) -> str:
    """The label of a value. A whole number has the same label as an integer and as a float."""
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else r_number(number)
    return str(value)


def factor_of_numbers(values: Floats | Ints) -> Factor:
    """A level for each distinct number, in numerical order."""
    distinct, codes = coded_numbers(values)
    return merged(codes, [level_name(value) for value in distinct.tolist()], "factor")


def coded_numbers(values: Floats | Ints) -> tuple[Array, Ints]:
    """The distinct numbers in order, and each value's place among them."""
    codes: Ints
    distinct: Array
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, np.inf)
    is_narrow = high - low <= len(values) and abs(low) < 2**52
    if is_narrow and (values.dtype.kind != "f" or np.array_equal(values, np.rint(values))):
        # Counting is several times faster than sorting.
        codes = values.astype(np.intp)
        codes -= int(low)
        seen = np.zeros(int(high - low) + 1, dtype=bool)
        seen[codes] = True
        distinct = np.flatnonzero(seen) + int(low)
        if not seen.all():  # In its default mode, take would write to a copy first.
            (np.cumsum(seen) - 1).take(codes, out=codes, mode="clip")
    else:
        distinct, codes = np.unique(values, return_inverse=True)
        if np.isnan(distinct[-1:]).any():
            distinct, codes = distinct[:-1], np.where(codes == len(distinct) - 1, MISSING, codes)
        if values.dtype.kind == "f" and (np.abs(distinct[np.isfinite(distinct)]) >= 2**53).any():
            raise DataError("numbers above 2^53 cannot be told apart as levels. Store them as text")
    return distinct, codes
