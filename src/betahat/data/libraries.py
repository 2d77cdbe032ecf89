"""Tables that hold a pandas, polars or pyarrow frame."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.data.columns import Column, plain_arrow
from betahat.data.factor import Factor
from betahat.data.results import Columns, DataFrame, is_pandas_from, make_table
from betahat.data.sharing import arrow_copy, guarded_by_pandas, series_copy
from betahat.data.table import Table, as_result
from betahat.errors import DataError
from betahat.support.arrays import Array, Ints
from betahat.support.lazy import cached_property

_FEW_CELLS = 50_000
_USUAL_NUMBERS = {np.dtype(np.float64), np.dtype(np.int64)}
# A table up to this size is copied whole, so that not even writing to its memory can reach a fit.
_COPIED_CELLS = 2_000_000
# Copying a shorter column takes less time than finding out whether it must be copied.
_LONG_COLUMN = 50_000
# The rows watched for overwriting are 8 runs of 8. Picking single rows would first join a column's chunks.
_WATCHED_RUNS = 8
_WATCHED_COLUMNS = 200


class _FrameTable(Table):
    """A large frame is not copied whole, so the caller may write to its memory through a NumPy array.

    Each column is copied when it is first read. A few rows, copied at once, show if it had changed by then.
    """

    _watched: tuple[Ints, "_FrameTable"] | None = None

    def _watch(self) -> None:
        if len(self.names) > _WATCHED_COLUMNS:
            return
        starts = np.linspace(0, max(self.height - _WATCHED_RUNS, 0), _WATCHED_RUNS).astype(int).tolist()
        runs = [slice(start, min(start + _WATCHED_RUNS, self.height)) for start in starts]
        self._watched = np.r_[tuple(runs)], self._copy_of(runs)

    @abstractmethod
    def _copy_of(self, runs: list[slice]) -> "_FrameTable": ...

    @abstractmethod
    def read_current(self, place: int, name: str) -> Column: ...

    def _read(self, place: int, name: str) -> Column:
        column = self.read_current(place, name)
        if self._watched and not isinstance(column, Factor):
            rows, before = self._watched
            if not isinstance(old := before.read_current(place, name), Factor) and not _same(
                column[rows], old
            ):
                raise DataError(f"{name} has been overwritten since the model was fitted. Fit again.")
        return column

    def _as_first_read(self, rows: Ints | None) -> dict[str, Any]:
        """The values, as first read, of the columns that the caller has since overwritten."""
        return {
            name: as_result(column if rows is None else column[rows], self.clock(name))
            for name, column in (list(self._columns.items()) if self._watched else ())
            if not (isinstance(column, Factor) or _same(column, self.read_current(self._places[name], name)))
        }


def _same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _is_bare(frame: Any) -> bool:
    """Whether a pandas frame is no more than its values and labels."""
    import pandas as pd

    return type(frame) is pd.DataFrame and not frame.attrs and frame.flags.allows_duplicate_labels


# The labels of the last small frame of floats, which a loop will bring again.
_last_of_floats: list[Any] = []


def _dtypes(frame: Any, labels: list[Any], *, is_small: bool) -> list[Any]:
    """The type of each column. `frame.dtypes` takes a twentieth of a small fit's time, so loops skip it.

    `frame.values` is a read-only view only if the frame is one array, which then gives every column's type.
    For any other frame it is a slow copy, so it is tried only after a frame of floats with the same labels.
    """
    # Only text is compared, since a label such as pd.NA is neither equal nor unequal.
    may_recur = is_small and len(labels) > 1 and set(map(type, labels)) == {str}
    is_likely = may_recur and labels == _last_of_floats
    if is_likely and (values := frame.values).dtype == np.float64 and not values.flags.writeable:
        return [values.dtype] * len(labels)
    dtypes: list[Any] = frame.dtypes.values.tolist()
    is_floats = may_recur and not is_likely and set(dtypes) == {np.dtype(np.float64)}
    _last_of_floats[:] = labels if is_floats else ()
    return dtypes


class PandasTable(_FrameTable):
    library = "pandas"

    def __init__(self, frame: Any, *, is_unshared: bool = False) -> None:
        self._labels, height = frame.columns.tolist(), len(frame)
        cells = height * len(self._labels)
        # From pandas 3 on, a write to the caller's frame copies first, so a large one can be shared.
        self._is_private = is_unshared or cells <= _COPIED_CELLS or not is_pandas_from(3)
        is_checked = not self._is_private and height >= _LONG_COLUMN
        self._guarded = guarded_by_pandas(frame) if is_checked else set()
        super().__init__(frame, self._labels, height)
        self._dtypes = _dtypes(frame, self._labels, is_small=cells <= _FEW_CELLS)
        kinds = {dtype.kind if isinstance(dtype, np.dtype) else "" for dtype in self._dtypes}
        self._is_finite = False
        # pandas hands over a small numeric frame whole in the time it takes to fetch one column.
        if cells <= _FEW_CELLS and not self._repeated and kinds <= {"f", "i"}:
            columns = np.array(frame.values.T, np.float64, order="C")
            if "i" not in kinds or not (np.abs(columns) >= 2**53).any():
                self._columns = {name: columns[place] for name, place in self._places.items()}
                self._is_finite = np.count_nonzero(np.isfinite(columns)) == cells
        if self._columns and set(self._dtypes) <= _USUAL_NUMBERS and _is_bare(frame):
            # Those columns are a full copy already, from which `_native` is made if it is ever wanted.
            self.index, self._header = frame.index.view(), frame.columns.view()
            del self._native
            return
        self._native = frame if is_unshared else frame.copy(deep=self._is_private)
        self.index = self._native.index
        if not self._is_private:
            if any(
                dtype.kind in "fiuMm" and at not in self._guarded for at, dtype in enumerate(self._dtypes)
            ):
                self._watch()
        elif not is_unshared and "" in kinds:
            for place, dtype in enumerate(self._dtypes):
                if hasattr(dtype, "pyarrow_dtype"):  # Even a deep copy shares Arrow's memory.
                    self._native.isetitem(place, series_copy(frame.iloc[:, place]).array)

    @cached_property
    def _native(self) -> Any:
        import pandas as pd

        columns = map(np.array, self._columns.values(), self._dtypes)
        return pd.DataFrame(dict(enumerate(columns)), index=self.index).set_axis(self._header, axis=1)

    def finite_numbers(self, names: Sequence[str]) -> list[Array] | None:
        if self._is_finite and self._places.keys() >= set(names):
            return [np.asarray(self._columns[name]) for name in names] or None
        return super().finite_numbers(names)

    def _copy_of(self, runs: list[slice]) -> _FrameTable:
        import pandas as pd

        return PandasTable(pd.concat([self._native.iloc[run] for run in runs]))

    def read_current(self, place: int, name: str) -> Column:
        is_private = self._is_private or place in self._guarded
        series, dtype = self._native[self._labels[place]], self._dtypes[place]
        if is_private and series.ndim == 1 and isinstance(dtype, np.dtype) and dtype == np.float64:
            return np.asarray(series.values)  # The usual column needs no conversion, and has no clock.
        return self._read_values(place, series, name, private=is_private)

    def aligned(self, rows: Ints | None, columns: Columns, library: str | None = None) -> DataFrame:
        result = make_table("pandas", columns)
        result.index = self.index if rows is None else self.index[rows]
        return result

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self._native if rows is None else self._native.iloc[rows]
        named = frame.set_axis(frame.columns.to_flat_index(), axis=1)
        return named.assign(**self._as_first_read(rows), **extra)


class PolarsTable(_FrameTable):
    library = "polars"

    def __init__(self, frame: Any, *, is_unshared: bool = False) -> None:
        """A frame that `is_unshared` has no other holder, so nothing of it needs to be copied."""
        self._is_unshared = is_unshared
        is_small = not is_unshared and frame.height * frame.width <= _COPIED_CELLS
        super().__init__(
            frame[np.arange(frame.height)] if is_small else frame.clone(), frame.columns, frame.height
        )
        if not (is_unshared or is_small):
            self._watch()

    def _copy_of(self, runs: list[slice]) -> _FrameTable:
        import polars as pl

        return PolarsTable(pl.concat([self._native[run] for run in runs]))

    def read_current(self, place: int, name: str) -> Column:
        return self._read_values(place, self._native.to_series(place), name, private=self._is_unshared)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self._native if rows is None else self._native[rows]
        return frame.with_columns(make_table("polars", {**self._as_first_read(rows), **extra}))


class ArrowTable(_FrameTable):
    library = "pyarrow"

    def __init__(self, table: Any) -> None:
        import pyarrow as pa

        is_small = table.num_rows * table.num_columns <= _COPIED_CELLS
        if is_small or not all(map(pa.types.is_primitive, table.schema.types)):
            columns = list(map(arrow_copy if is_small else plain_arrow, table.columns))
            fields = [field.with_type(array.type) for field, array in zip(table.schema, columns, strict=True)]
            table = pa.table(columns, pa.schema(fields, table.schema.metadata))
        super().__init__(table, table.column_names, table.num_rows)
        if not is_small:
            self._watch()

    def _copy_of(self, runs: list[slice]) -> _FrameTable:
        import pyarrow as pa

        return ArrowTable(pa.concat_tables([self._native[run] for run in runs]).combine_chunks())

    def read_current(self, place: int, name: str) -> Column:
        return self._read_values(place, self._native.column(place), name)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        table = self._native if rows is None else self._native.take(rows)
        for name, values in self._as_first_read(rows).items():
            table = table.set_column(self._places[name], name, [values])
        for name, values in extra.items():
            table = table.append_column(name, [values])
        return table
