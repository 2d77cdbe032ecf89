"""What a caller may pass as data, and the table or the source that each stands for."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.data.alignment import index_of, require_same_order
from betahat.data.clock import Clock
from betahat.data.columns import Column, clock_of, library_of, read_column
from betahat.data.factor import Factor
from betahat.data.forks import require_polars
from betahat.data.libraries import ArrowTable, PandasTable, PolarsTable
from betahat.data.streams.source import Source
from betahat.data.table import ColumnsTable, Table, as_numbers, free_name, is_single, read_matrix
from betahat.errors import DataError, listing


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    require_same_order({f"column {str(name)!r}": values for name, values in data.items()})
    columns: dict[Any, Column | DataError] = {}
    for name, values in data.items():
        try:
            columns[name] = read_column([values] if is_single(values) else values, f"Column {str(name)!r}")
        except DataError as error:  # It matters only if the formula uses this column.
            columns[name] = error
    heights = {name: len(column) for name, column in columns.items() if not isinstance(column, DataError)}
    height = max(heights.values(), default=0)
    for name in heights:
        if is_single(data[name]):
            columns[name] = columns[name][np.zeros(height, dtype=np.intp)]  # type: ignore[index]
        elif heights[name] != height:
            sizes = listing(f"{key} has {size}" for key, size in heights.items())
            raise DataError(f"The columns differ in length: {sizes}.")
    clocks = {str(name): clock_of(data[name]) for name in heights if not isinstance(columns[name], Factor)}
    table = ColumnsTable(columns, height, clocks=clocks)
    table.index = next((index for name in heights if (index := index_of(data[name])) is not None), None)
    return table


def _is_record(data: Any) -> bool:
    """A dict, a named tuple, or a row of a pandas table."""
    is_row = library_of(data) == "pandas" and hasattr(data, "to_dict") and data.ndim == 1
    return is_row or isinstance(data, Mapping) or hasattr(type(data), "_asdict")


def _fields(record: Any) -> dict[Any, Any]:
    return dict(record._asdict() if hasattr(record, "_asdict") else record.items())


def _is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and all(map(_is_record, data))


def _from_records(data: Sequence[Any]) -> Table:
    """A row for each record. A field that a record lacks is missing there."""
    records = list(map(_fields, data))
    names = dict.fromkeys(name for record in records for name in record)
    table = _from_mapping({name: [record.get(name) for record in records] for name in names})
    table.height = len(records)
    return table


def new_records(data: Any, needed: Collection[str]) -> Any:
    """One record or a list of them as a table, and other new data as it is.

    A record has one value for each `needed` column. A list in another field does not add rows.
    """
    if isinstance(data, list) and not data:
        return _from_mapping({name: [] for name in needed})
    if _is_record(data):
        used = [value for name, value in _fields(data).items() if str(name) in needed]
        if used and all(map(is_single, used)):
            return _from_records([data])
    return data


def open_data(data: Any) -> Table | Source:
    """A table in memory, or a source that is read a part at a time."""
    library = library_of(data)
    if library == "pandas" and data.ndim == 2:
        return PandasTable(data)
    if isinstance(data, Table | Source):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if _is_records(data):
        return _from_records(data)
    if library == "polars":
        require_polars()
    if library == "polars" and hasattr(data, "collect"):
        from betahat.data.streams.local import LazySource

        return LazySource(data)
    if library == "polars" and hasattr(data, "height"):
        return PolarsTable(data)
    if library == "pyarrow" and hasattr(data, "column_names"):
        import pyarrow as pa

        return ArrowTable(data if isinstance(data, pa.Table) else pa.table(data))
    if isinstance(data, str | os.PathLike):
        from betahat.data.paths import read

        return read(data)
    if hasattr(data, "map_partitions") and data.ndim == 2:
        from betahat.data.streams.dask import DaskSource

        return DaskSource(data)
    raise DataError(
        "The data must be a pandas, polars, pyarrow or Dask table, a dict of arrays, a list of records, "
        f"or a file's path; got {type(data).__name__}."
    )


def as_table(data: Any) -> Table:
    if isinstance(data, str | os.PathLike):
        from betahat.data.paths import opened_in_memory

        return opened_in_memory(data)
    if isinstance(opened := open_data(data), Source):
        raise opened.not_in_memory()
    return opened


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, as a plain matrix has not."""
    if isinstance(data, list | tuple):
        return _is_records(data) and isinstance(data[0], Mapping)
    return isinstance(data, Mapping) or (bool(library_of(data)) and len(getattr(data, "shape", ())) == 2)


def table_of_matrix(matrix: Any, names: Sequence[str] | None = None, y: Any = None) -> Table:
    """A matrix of numbers as a table, with `y` as its last column.

    Unless the matrix has names of its own, its columns take `names`, or x1, x2 and so on.
    """
    if is_table(matrix) and names is not None and set(names) & set((table := as_table(matrix)).names):
        return table
    columns: dict[str, Column]
    clocks: dict[str, Clock | None] = {}
    if is_table(matrix) and names is None:
        table = as_table(matrix)
        library, height, index = table.library, table.height, table.index
        clocks = table.clocks(table.names)
        columns = {
            name: as_numbers(f"In a matrix, column {name!r}", table.column(name)) for name in table.names
        }
    else:
        if is_table(matrix) and not all(name.isdigit() for name in as_table(matrix).names):
            raise DataError(
                f"The model's columns are {listing(names or ())}. Use those names, or a plain matrix."
            )
        library, array, index = "polars", read_matrix(matrix, "X"), index_of(matrix)
        if names is not None and len(names) != len(array):
            raise DataError(
                f"The model was fitted to {len(names)} columns, but this matrix has {len(array)}."
            )
        height = array.shape[1]
        columns = dict(zip(names or (f"x{j + 1}" for j in range(len(array))), array, strict=True))
        if not isinstance(matrix, np.ndarray) or matrix.dtype.kind in "MmO":
            clocks = dict(zip(columns, map(clock_of, np.atleast_2d(np.asanyarray(matrix).T)), strict=True))
    if y is not None:
        columns[free_name("y", columns)] = response = read_column(y, "y")
        if len(response) != height:
            raise DataError(f"X has {height:,} rows, but y has {len(response):,} values.")
        require_same_order({"y": y}, index)
    table = ColumnsTable(columns, height, library, clocks)
    table.index = index_of(y) if index is None else index
    return table
