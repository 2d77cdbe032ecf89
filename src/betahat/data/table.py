"""A snapshot of the user's table, whose columns are read when a formula first asks for them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.data.clock import Clock
from betahat.data.columns import Column, clock_of, joined, read_column
from betahat.data.factor import Factor
from betahat.data.results import Columns, DataFrame, make_table
from betahat.errors import DataError, listing
from betahat.support.arrays import Array, Floats, Ints
from betahat.support.text import count, printable

# Up to this many cells, checking columns together is quicker than checking each.
_CHECKED_TOGETHER = 20_000


class Place(NamedTuple):
    """Where a part of streamed data lies: in which file or partition, and from which row of it."""

    name: str = ""
    number: int = 0
    first_row: int = 0


class Table(ABC):
    # The library in which results are returned.
    library: str
    place = Place()
    # The row labels, if the rows came from pandas.
    index: Any = None
    # For a file, the spellings of a missing value that the user added.
    declared_missing: tuple[str, ...] = ()

    def __init__(self, native: Any, names: Iterable[object], height: int) -> None:
        self._native = native
        self.names = tuple(map(str, names))
        self.height = height
        self._places = {name: place for place, name in enumerate(self.names)}
        self._repeated = set()
        if len(self._places) < len(self.names):
            self._repeated = {name for name, times in Counter(self.names).items() if times > 1}
        self._columns: dict[str, Column] = {}
        self._clocks: dict[str, Clock | None] = {}

    def __repr__(self) -> str:
        return printable(
            f"A table of {count(self.height, 'row')}, with the columns {listing(self.names, 20)}"
        )

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def column(self, name: str) -> Column:
        if name not in self._columns:
            if name in self._repeated:
                raise DataError(f"The data has more than one column named {name!r}. Rename all but one.")
            self._columns[name] = self._read(self._places[name], f"Column {name!r}")
        return self._columns[name]

    def clock(self, name: str) -> Clock | None:
        """What a column's numbers mean, if they were read from times."""
        is_numbers = name in self._places and not isinstance(self.column(name), Factor)
        return self._clocks.get(name) if is_numbers else None

    def finite_numbers(self, names: Sequence[str]) -> list[Array] | None:
        """Columns of a small table, if all hold numbers that are finite and are not times."""
        if self.height * len(names) > _CHECKED_TOGETHER:
            return None
        columns = []
        for name in names:
            try:
                column = self.column(name) if name in self._places else None
            except DataError:  # The caller's general route says in which term.
                return None
            if not isinstance(column, np.ndarray) or self.clock(name):
                return None
            columns.append(column)
        if not columns:
            return None
        is_finite = np.isfinite(np.concatenate(columns))
        return columns if np.count_nonzero(is_finite) == len(is_finite) else None

    def clocks(self, names: Iterable[str]) -> dict[str, Clock | None]:
        return {name: self.clock(name) for name in names}

    def _read_values(self, place: int, values: Any, name: str, *, private: bool = False) -> Column:
        if not isinstance(column := read_column(values, name, private=private), Factor):
            self._clocks[self.names[place]] = clock_of(values)
        return column

    def uniform(self, seed: int) -> Floats:
        """A random number for each row, which depends on its place and not on how a file was cut up."""
        bits = np.random.PCG64([seed, self.place.number]).advance(self.place.first_row)
        return np.random.Generator(bits).random(self.height)

    def beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        """The given rows with more columns, whose names get leading dots until they are free."""
        return self._beside(rows, {free_name(name, self._places): values for name, values in extra.items()})

    def aligned(self, rows: Ints | None, columns: Columns, library: str | None = None) -> DataFrame:
        """A result for the given rows. In pandas it has their labels, by which an assignment goes."""
        return make_table(library or self.library, columns)

    def edited(self, names: Sequence[str], rows: Ints | None, values: Mapping[str, Column]) -> "Table":
        """Some columns in some rows, with `values` in place of some: one for each row, or one for all."""
        height = self.height if rows is None else len(rows)

        def edited(name: str) -> Column:
            if name not in values:
                return self.column(name) if rows is None else self.column(name)[rows]
            given = values[name]
            return given if len(given) == height else given[np.zeros(height, dtype=np.intp)]

        table = ColumnsTable({name: edited(name) for name in names}, height, self.library, self.clocks(names))
        table.index = self.index if rows is None else None
        return table

    def native_edited(
        self, names: Sequence[str], rows: Ints | None, values: Mapping[str, Column]
    ) -> DataFrame:
        """As `edited`, in the caller's library. Each column in `values` has one value for all the rows.

        A value that the column holds is copied from its cell, and so keeps the caller's own type.
        """
        table, used = self._beside(rows, {}), self.edited(list(values), rows, {})
        if is_pandas := self.library == "pandas":
            table = table.rename(columns=str)[list(names)]
        else:
            import polars as pl

            table = pl.DataFrame(table).select(names)
        for name, value in values.items():
            held, wanted = (c.labels() if isinstance(c, Factor) else c for c in (used.column(name), value))
            holders = np.flatnonzero(held == wanted)
            cells = np.repeat(holders[:1] if len(holders) else wanted, used.height)
            if is_pandas:
                table = table.assign(**{name: table[name].array.take(cells) if len(holders) else cells})
            else:
                table = table.with_columns(
                    table[name].gather(cells) if len(holders) else pl.Series(name, cells)
                )
        return table

    @abstractmethod
    def _read(self, place: int, name: str) -> Column: ...

    @abstractmethod
    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame: ...


class ColumnsTable(Table):
    """A table of columns that have already been read. An error stands for a column that could not be."""

    def __init__(
        self,
        columns: Mapping[Any, Column | DataError],
        height: int,
        library: str = "polars",
        clocks: Mapping[str, Clock | None] | None = None,
    ) -> None:
        super().__init__(list(columns.values()), columns, height)
        self.library, self._clocks = library, dict(clocks or {})

    def _read(self, place: int, name: str) -> Column:
        column: Column | DataError = self._native[place]
        if isinstance(column, DataError):
            raise column
        return column

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        pairs = zip(self.names, self._native, strict=True)
        usable = {
            name: as_result(column if rows is None else column[rows], self.clock(name))
            for name, column in pairs
            if not isinstance(column, DataError)
        }
        return make_table(self.library, {**usable, **extra})


def read_matrix(matrix: Any, name: str) -> Array:
    """A private copy of a matrix of numbers, with a row for each of its columns."""
    try:
        array = np.asanyarray(matrix)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a dense matrix of numbers: {error}.") from None
    if array.ndim not in (1, 2) or not array.shape[-1] + (array.ndim == 1):
        raise DataError(
            f"{name} must be a dense matrix with a row for each observation, not of shape {array.shape}."
        )
    columns = np.atleast_2d(array.T)
    if type(array) in (np.ndarray, np.matrix) and array.dtype.kind in "fiub":
        return np.array(columns, dtype=np.float64, order="C")
    return np.array([as_numbers(name, read_column(column, name)) for column in columns], dtype=np.float64)


def stacked(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, end to end."""
    columns = {name: joined([table.column(name) for table in tables]) for name in tables[0].names}
    clocks = {name: first_clock(tables, name) for name in columns}
    return ColumnsTable(columns, sum(table.height for table in tables), tables[0].library, clocks)


def first_clock(parts: Iterable[Table], name: str) -> Clock | None:
    """A part in which the column is wholly missing may have none."""
    return next(filter(None, (part.clock(name) for part in parts)), None)


def as_result(column: Column, clock: Clock | None = None) -> Any:
    """A column as `make_table` takes it."""
    if not isinstance(column, Factor):
        return column if clock is None else clock.as_result(column)
    if column.kind == "logical":
        truth = column.spread([level == "TRUE" for level in column.levels], False)
        return np.ma.masked_array(truth, column.missing).tolist() if column.missing.any() else truth
    return column.labels().tolist()


def is_single(value: Any) -> bool:
    """Whether this is one value, and not a collection of them."""
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def read_vector(values: Any, name: str) -> Array:
    """A private copy of one or more numbers."""
    column = read_column(np.ravel(values) if is_single(values) else values, name)
    return as_numbers(name, column).astype(np.float64)


def as_numbers(name: str, column: Column) -> Array:
    if isinstance(column, Factor) and column.kind != "logical":
        raise DataError(f"{name} must hold numbers, not text or categories.")
    return column.spread([0.0, 1.0], np.nan) if isinstance(column, Factor) else column


def free_name(name: str, taken: Container[str]) -> str:
    """The name, with as many leading dots as it needs to differ from those taken."""
    while name in taken:
        name = "." + name
    return name
