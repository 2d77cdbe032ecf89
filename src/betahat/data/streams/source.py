"""What all streamed data shares: a fold over its parts, which notices when they disagree or change."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import Column
from betahat.data.factor import Factor
from betahat.data.results import DataFrame
from betahat.data.streams.order import order_sums
from betahat.data.table import ColumnsTable, Place, Table
from betahat.errors import BetahatError, BetahatWarning, DataError, already_warned, in_part, warn, worded
from betahat.support.arrays import Floats

Result = TypeVar("Result")
Part = TypeVar("Part", bound=Table)

# The size of a part. Its model's variables take a few times as much.
PART_CELLS = 2_400_000
PART_ROWS = 400_000
_HEAD_ROWS = 200
_MOST_WARNINGS = 3
_SCALE = 2.0**-64


class Folded(NamedTuple, Generic[Result]):
    """The merged outcome of some parts. `result` is None if none of them gave one."""

    result: Result | None
    warnings: list[BetahatWarning]
    # For each column, sums that would tell if it changed, and if its rows moved.
    sums: Floats


class Source(ABC):
    # The library in which small results are returned.
    library: ClassVar[str] = "polars"
    # Whether a change to the data shows only in its values. A file's also shows in its size and date.
    is_opaque: ClassVar[bool] = True
    # Whether results for each row stay lazy, as the caller's own table is.
    is_lazy: ClassVar[bool] = True
    declared_missing: tuple[str, ...] = ()
    index = None
    # Whether two passes have given the rows in different orders.
    is_reordered = False
    # In words, a result that pairs the rows of two passes by position, and so needs their order to last.
    _needs_order = ""

    def __init__(self, names: Sequence[object]) -> None:
        self.names = tuple(map(str, names))
        self.passes = 0
        self.first_values: dict[str, Column] = {}
        self._clocks: dict[str, Clock | None] = {}
        self._sums: dict[str, Floats] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    @abstractmethod
    def remedy(self) -> str:
        """A sentence on how to get the rows into memory."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for sources of the same data."""

    @abstractmethod
    def parts(self, names: Sequence[str]) -> Generator[Table, None, None]:
        """One or more tables that have at least these columns, read here and in order."""

    @abstractmethod
    def _fold(
        self, names: Sequence[str], work: Callable[[Table], Result], merge: Callable[[Result, Result], Result]
    ) -> Result: ...

    @abstractmethod
    def _mapped(self, names: Sequence[str], work: Callable[[Table], DataFrame]) -> DataFrame: ...

    def expecting(self, kinds: Mapping[str, Any]) -> "Source":
        """The same data, where a fitted model says what kind each column is."""
        return self

    @staticmethod
    def type_remedy(name: str) -> str:
        return "Give it one type throughout."

    def not_in_memory(self) -> BetahatError:
        return BetahatError(
            f"This needs all the rows in memory, but the data is read a part at a time. {self.remedy} "
            "On streamed data there are lm, glm, penalized, "
            + worded("regsubsets and a Gaussian glmnet.", "subsets and a Gaussian lasso.")
        )

    def rely_on_order(self, what: str) -> None:
        """Raise, now or after a later pass, if the rows change order. `what` says what that prevents."""
        if self.is_reordered:
            raise DataError(
                f"The query gives its rows in another order each time that it runs, so {what}. "
                f"Sort it by columns that identify a row. {self.remedy}"
            )
        self._needs_order = what

    def _whole_clock(self, name: str, first: Clock | None) -> Clock | None:
        """The clock of a whole column, given that of its first part."""
        return first

    def first_part(self, names: Sequence[str]) -> Table:
        with closing(self.parts(names)) as parts:
            return next(parts)

    def head(self, names: Sequence[str]) -> Table:
        """A few values of each of these columns, which show its kind. They may not be from the same rows."""
        if wanted := [
            name for name in dict.fromkeys(names) if name in self and name not in self.first_values
        ]:
            found: dict[str, Column] = {}
            clocks: dict[str, Clock | None] = {}
            with closing(self.parts(wanted)) as parts:
                for table in (table for table in parts if table.height):
                    with in_part(table.place.name, table.place.first_row):
                        found |= {name: _some_values(table.column(name)) for name in wanted}
                        clocks |= table.clocks(wanted)
                    if not (wanted := [name for name in wanted if not kind_in_words(table, name)]):
                        break
            if not found:
                raise DataError("The data has no rows.")
            self._clocks |= {name: self._whole_clock(name, clock) for name, clock in clocks.items()}
            self.first_values |= found
        unread = DataError("This column has not been read.")
        columns = {name: self.first_values.get(name, unread) for name in self.names}
        head = ColumnsTable(columns, _HEAD_ROWS, self.library, self._clocks)
        head.declared_missing = self.declared_missing
        return head

    def fold(
        self,
        names: Sequence[str],
        work: Callable[[Table], Result | None],
        merge: Callable[[Result, Result], Result],
    ) -> Result | None:
        """One pass: do `work` on each part, and merge in order the results that are not None."""
        head = self.head(names := self._to_read(names))
        kinds = {name: kind_in_words(head, name) for name in names}
        watched = names if self.is_opaque else ()
        remedy = self.type_remedy

        def on_part(table: Table) -> Folded[Result]:
            with in_part(table.place.name, table.place.first_row), already_warned() as warnings:
                require_kinds(table, kinds, remedy)
                result = work(table) if table.height else None
                sums = [_sums(column) + order_sums(table, column) for column in map(table.column, watched)]
                return Folded(result, warnings, np.array(sums))

        def merged(one: Folded[Result], other: Folded[Result]) -> Folded[Result]:
            result = one.result if other.result is None else other.result
            if one.result is not None and other.result is not None:
                result = merge(one.result, other.result)
            return Folded(result, [*one.warnings, *other.warnings][:_MOST_WARNINGS], one.sums + other.sums)

        self.passes += 1
        folded = self._fold(names, on_part, merged)
        for name, sums in zip(watched, folded.sums, strict=True):
            before = self._sums.setdefault(name, sums)
            if not (np.array_equal(sums[:2], before[:2]) and abs(sums[2] - before[2]) <= 1e-11 * sums[3]):
                raise changed(f"Column {name!r}")
            self.is_reordered |= bool(abs(sums[4] - before[4]) > 1e-11 * sums[5])
        if self._needs_order:
            self.rely_on_order(self._needs_order)
        for message, kind in {str(warning): type(warning) for warning in folded.warnings}.items():
            warn(message, kind)
        return folded.result

    def mapped(self, names: Sequence[str], work: Callable[[Table], DataFrame]) -> DataFrame:
        """A lazy table of what `work` gives for each part, whose columns must always have the same types."""

        def on_part(table: Table) -> DataFrame:
            with in_part(table.place.name, table.place.first_row):
                return work(table)

        return self._mapped(self._to_read(names), on_part)

    def _to_read(self, names: Sequence[str]) -> Sequence[str]:
        """It takes at least one column to count the rows."""
        return [name for name in dict.fromkeys(names) if name in self] or self.names[:1]


def part_rows(columns: int) -> int:
    return min(PART_CELLS // columns + 1, PART_ROWS)


def placed(tables: Iterator[Part], name: str, number: int) -> Iterator[Part]:
    first_row = 0
    for table in tables:
        table.place = Place(name, number, first_row)
        first_row += table.height
        yield table


def changed(what: str) -> DataError:
    return DataError(
        f"{what} has changed since it was first read. A streamed model reads its data several times, "
        "so the data must stay as it is. Fit again, from a copy if need be."
    )


def _missing(column: Column) -> Any:
    return column.missing if isinstance(column, Factor) else np.isnan(column)


def _some_values(column: Column) -> Column:
    start = int(_missing(column).argmin()) // _HEAD_ROWS * _HEAD_ROWS
    return column[np.resize(np.arange(start, min(start + _HEAD_ROWS, len(column))), _HEAD_ROWS)]


def kind_in_words(table: Table, name: str) -> str:
    """What a column holds, as a message says it. Empty if every value is missing."""
    if _missing((column := table.column(name))[:1]).all() and _missing(column).all():
        return ""
    if isinstance(column, Factor):
        return "true or false" if column.kind == "logical" else "text"
    clock = table.clock(name)
    return clock.noun + " with a time zone" * bool(clock.zone) if clock else "numbers"


def require_kinds(table: Table, kinds: Mapping[str, str], remedy: Callable[[str], str]) -> None:
    for name, kind in kinds.items():
        if (found := kind_in_words(table, name)) not in (kind, ""):
            raise DataError(
                f"Column {name!r} holds {found} here, but {kind or 'nothing'} where the data begins. "
                + remedy(name)
            )


def _sums(column: Column) -> list[float]:
    """Two counts, a sum, and the size against which that is rounded."""
    if isinstance(column, Factor):
        counts = np.bincount(column.codes + np.intp(1), minlength=len(column.levels) + 1)
        total = counts[1:] @ np.array([zlib.crc32(level.encode()) for level in column.levels], dtype=float)
        return [len(column), counts[0], total, total]
    # Scaled, so that no sum overflows.
    with np.errstate(all="ignore"):
        if np.isfinite(size := np.abs(column).sum(dtype=np.float64)):
            return [len(column), len(column), column.sum(dtype=np.float64) * _SCALE, size * _SCALE]
    values = column[np.isfinite(column)] * _SCALE
    return [len(column), len(values), values.sum(), np.abs(values).sum()]
