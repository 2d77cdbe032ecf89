"""A snapshot of the user's table, whose columns are read when a formula first asks for them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.arrays import Array, Ints
from betahat.data.columns import Column, library_of, read_column
from betahat.data.factor import Factor
from betahat.data.results import Columns, DataFrame, is_pandas_3, make_table
from betahat.errors import DataError, listing

_FEW_CELLS = 50_000
# A table up to this size is copied whole, so that not even writing to its memory can reach a fit.
_COPIED_CELLS = 2_000_000


class Table(ABC):
    # The library in which results are returned.
    library: str

    def __init__(self, native: Any, names: Iterable[object], height: int) -> None:
        self._native = native
        self.names = tuple(map(str, names))
        self.height = height
        self._places = {name: place for place, name in enumerate(self.names)}
        self._repeated = set()
        if len(self._places) < len(self.names):
            self._repeated = {name for name, times in Counter(self.names).items() if times > 1}
        self._columns: dict[str, Column] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def column(self, name: str) -> Column:
        if name not in self._columns:
            if name in self._repeated:
                raise DataError(f"The data has more than one column named {name!r}. Rename all but one.")
            self._columns[name] = self._read(self._places[name], f"Column {name!r}")
        return self._columns[name]

    def beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        """The given rows with more columns, whose names get leading dots until they are free."""
        return self._beside(rows, {free_name(name, self._places): values for name, values in extra.items()})

    def edited(self, names: Sequence[str], rows: Ints | None, values: Mapping[str, Column]) -> "Table":
        """Some columns in some rows, with `values` in place of some: one for each row, or one for all."""
        height = self.height if rows is None else len(rows)

        def own(name: str) -> Column:
            if name in values:
                return (
                    values[name]
                    if len(values[name]) == height
                    else values[name][np.zeros(height, dtype=np.intp)]
                )
            return self.column(name) if rows is None else self.column(name)[rows]

        return _ColumnsTable({name: own(name) for name in names}, height, self.library)

    def native_edited(
        self, names: Sequence[str], rows: Ints | None, values: Mapping[str, Column]
    ) -> DataFrame:
        """The same in the caller's library, with one value for all the rows of each column in `values`.

        A value that the column holds is copied from its cell, and so keeps the caller's own type.
        """
        table, used = self._beside(rows, {}), self.edited(list(values), rows, {})
        if is_pandas := self.library == "pandas":
            table = table.rename(columns=str)[list(names)]
        else:
            import polars as pl

            table = pl.DataFrame(table).select(names)
        for name, value in values.items():
            own, wanted = (c.labels() if isinstance(c, Factor) else c for c in (used.column(name), value))
            holders = np.flatnonzero(own == wanted)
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


class _PandasTable(Table):
    library = "pandas"

    def __init__(self, frame: Any) -> None:
        self._labels = frame.columns.tolist()
        cells = len(frame) * len(self._labels)
        # From pandas 3 on, a write to the caller's frame copies first, so a large one can be shared.
        super().__init__(
            frame.copy(deep=cells <= _COPIED_CELLS or not is_pandas_3()), self._labels, len(frame)
        )
        if cells <= _FEW_CELLS and not self._repeated:
            # pandas hands over a small numeric frame whole in the time it takes to fetch one column.
            kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in frame.dtypes.array}
            if kinds <= {"f", "i"}:
                columns = np.array(frame.to_numpy(np.float64).T, order="C")
                if kinds == {"f"} or not (np.abs(columns) >= 2**53).any():
                    self._columns = dict(zip(self.names, columns, strict=True))

    def _read(self, place: int, name: str) -> Column:
        return read_column(self._native[self._labels[place]], name, private=True)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self._native if rows is None else self._native.iloc[rows]
        return frame.set_axis(frame.columns.to_flat_index(), axis=1).assign(**extra)


class _PolarsTable(Table):
    library = "polars"

    def __init__(self, frame: Any) -> None:
        is_small = frame.height * frame.width <= _COPIED_CELLS
        super().__init__(
            frame.reverse().reverse() if is_small else frame.clone(), frame.columns, frame.height
        )

    def _read(self, place: int, name: str) -> Column:
        # A polars or Arrow column can share memory with a NumPy array that the caller writes to.
        return read_column(self._native.to_series(place), name)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        return (self._native if rows is None else self._native[rows]).hstack(make_table("polars", extra))


class _ArrowTable(Table):
    library = "pyarrow"

    def __init__(self, table: Any) -> None:
        import pyarrow as pa

        if table.num_rows * table.num_columns <= _COPIED_CELLS:
            for place, field in enumerate(table.schema):
                if pa.types.is_primitive(field.type) and table.num_rows:
                    table = table.set_column(place, field, pa.concat_arrays(table.column(place).chunks))
        super().__init__(table, table.column_names, table.num_rows)

    def _read(self, place: int, name: str) -> Column:
        return read_column(self._native.column(place), name)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        table = self._native if rows is None else self._native.take(rows)
        for name, values in extra.items():
            table = table.append_column(name, [values])
        return table


class _ColumnsTable(Table):
    """Columns that are already our own."""

    def __init__(
        self, columns: Mapping[Any, Column | DataError], height: int, library: str = "polars"
    ) -> None:
        super().__init__(list(columns.values()), columns, height)
        self.library = library

    def _read(self, place: int, name: str) -> Column:
        column: Column | DataError = self._native[place]
        if isinstance(column, DataError):
            raise column
        return column

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        pairs = zip(self.names, self._native, strict=True)
        usable = {
            name: as_result(column if rows is None else column[rows])
            for name, column in pairs
            if not isinstance(column, DataError)
        }
        return make_table(self.library, {**usable, **extra})


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    columns: dict[Any, Column | DataError] = {}
    for name, values in data.items():
        try:
            is_single = isinstance(values, str) or not hasattr(values, "__len__")
            columns[name] = read_column([values] if is_single else values, f"Column {str(name)!r}")
        except DataError as error:  # It matters only if the formula uses this column.
            columns[name] = error
    heights = {name: len(column) for name, column in columns.items() if not isinstance(column, DataError)}
    height = max(heights.values(), default=0)
    for name in heights:
        if isinstance(data[name], str) or not hasattr(data[name], "__len__"):
            columns[name] = columns[name][np.zeros(height, dtype=np.intp)]  # type: ignore[index]
        elif heights[name] != height:
            sizes = listing(f"{key} has {size}" for key, size in heights.items())
            raise DataError(f"The columns differ in length: {sizes}.")
    return _ColumnsTable(columns, height)


def as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    library = library_of(data)
    if library == "polars" and hasattr(data, "collect"):
        raise DataError("The data is a lazy table. Call its collect() first.")
    if library == "pyarrow" and hasattr(data, "column_names"):
        import pyarrow as pa

        return _ArrowTable(pa.table(data))
    if library == "pandas" and data.ndim == 2:
        return _PandasTable(data)
    if library == "polars" and hasattr(data, "height"):
        return _PolarsTable(data)
    raise DataError(
        f"The data must be a pandas, polars or pyarrow table, or a dict of arrays; "
        f"got a {type(data).__name__}."
    )


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, as a plain matrix has not."""
    return isinstance(data, Mapping) or (bool(library_of(data)) and len(getattr(data, "shape", ())) == 2)


def table_of_matrix(matrix: Any, names: Sequence[str] | None = None, y: Column | None = None) -> Table:
    """A matrix of numbers as a table, with `y` as its last column.

    Unless the matrix has names of its own, its columns take `names`, or x1, x2 and so on.
    """
    if is_table(matrix) and names is not None and set(names) & set((table := as_table(matrix)).names):
        return table
    columns: dict[str, Column]
    if is_table(matrix) and names is None:
        table = as_table(matrix)
        library, height = table.library, table.height
        columns = {
            name: _numbers(f"In a matrix, column {name!r}", table.column(name)) for name in table.names
        }
    else:
        if is_table(matrix) and not all(name.isdigit() for name in as_table(matrix).names):
            raise DataError(
                f"The model's columns are {listing(names or ())}. Use those names, or a plain matrix."
            )
        library, array = "polars", read_matrix(matrix, "X")
        if names is not None and len(names) != len(array):
            raise DataError(
                f"The model was fitted to {len(names)} columns, but this matrix has {len(array)}."
            )
        height = array.shape[1]
        columns = dict(zip(names or (f"x{j + 1}" for j in range(len(array))), array, strict=True))
    if y is not None:
        if len(y) != height:
            raise DataError(f"X has {height:,} rows, but y has {len(y):,} values.")
        columns[free_name("y", columns)] = y
    return _ColumnsTable(columns, height, library)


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
    return np.array([_numbers(name, read_column(own, name)) for own in columns], dtype=np.float64)


def as_result(column: Column) -> Any:
    """A column as `make_table` takes it."""
    if not isinstance(column, Factor):
        return column
    if column.kind == "logical":
        truth = column.spread([level == "TRUE" for level in column.levels], False)
        return np.ma.masked_array(truth, column.missing).tolist() if column.missing.any() else truth
    return column.labels().tolist()


def read_vector(values: Any, name: str) -> Array:
    """A private copy of one or more numbers."""
    is_single = isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
    return _numbers(name, read_column(np.ravel(values) if is_single else values, name)).astype(np.float64)


def _numbers(name: str, column: Column) -> Array:
    if isinstance(column, Factor) and column.kind != "logical":
        raise DataError(f"{name} must hold numbers, not text or categories.")
    return column.spread([0.0, 1.0], np.nan) if isinstance(column, Factor) else column


def free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name = "." + name
    return name
