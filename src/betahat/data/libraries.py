"""Tables that hold a pandas, polars or pyarrow frame."""

from typing import Any

import numpy as np

from betahat.arrays import Ints
from betahat.data.columns import Column, read_column
from betahat.data.results import Columns, DataFrame, make_table
from betahat.data.table import Table

_FEW_CELLS = 50_000
# A table up to this size is copied whole, so that not even writing to its memory can reach a fit.
_COPIED_CELLS = 2_000_000


def _is_pandas_3() -> bool:
    import pandas as pd

    return int(pd.__version__.partition(".")[0]) >= 3


class PandasTable(Table):
    library = "pandas"

    def __init__(self, frame: Any, *, is_own: bool = False) -> None:
        self._labels = frame.columns.tolist()
        cells = len(frame) * len(self._labels)
        # From pandas 3 on, a write to the caller's frame copies first, so a large one can be shared.
        super().__init__(
            frame if is_own else frame.copy(deep=cells <= _COPIED_CELLS or not _is_pandas_3()),
            self._labels,
            len(frame),
        )
        self.index = self._native.index
        if cells <= _FEW_CELLS and not self._repeated:
            # pandas hands over a small numeric frame whole in the time it takes to fetch one column.
            kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in frame.dtypes.array}
            if kinds <= {"f", "i"}:
                columns = np.array(frame.to_numpy(np.float64).T, order="C")
                if kinds == {"f"} or not (np.abs(columns) >= 2**53).any():
                    self._columns = dict(zip(self.names, columns, strict=True))
                    self._plain = set(range(len(columns)))

    def _read(self, place: int, name: str) -> Column:
        if (series := self._native[self._labels[place]]).dtype.kind in "fiu":
            self._plain.add(place)
        return read_column(series, name, private=True)

    def _cell(self, place: int, row: int) -> object:
        return self._native.iloc[row, place]

    def aligned(self, rows: Ints | None, columns: Columns, library: str | None = None) -> DataFrame:
        result = make_table("pandas", columns)
        result.index = self.index if rows is None else self.index[rows]
        return result

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        frame = self._native if rows is None else self._native.iloc[rows]
        return frame.set_axis(frame.columns.to_flat_index(), axis=1).assign(**extra)


class PolarsTable(Table):
    library = "polars"

    def __init__(self, frame: Any, *, is_own: bool = False) -> None:
        """A frame that `is_own` has no other holder, so nothing of it needs to be copied."""
        self._is_own = is_own
        is_small = not is_own and frame.height * frame.width <= _COPIED_CELLS
        super().__init__(
            frame[np.arange(frame.height)] if is_small else frame.clone(), frame.columns, frame.height
        )

    def _read(self, place: int, name: str) -> Column:
        if (series := self._native.to_series(place)).dtype.is_numeric():
            self._plain.add(place)
        # A polars or Arrow column can share memory with a NumPy array that the caller writes to.
        return read_column(series, name, private=self._is_own)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        return (self._native if rows is None else self._native[rows]).hstack(make_table("polars", extra))


class ArrowTable(Table):
    library = "pyarrow"

    def __init__(self, table: Any) -> None:
        import pyarrow as pa

        if table.num_rows * table.num_columns <= _COPIED_CELLS:
            for place, field in enumerate(table.schema):
                if pa.types.is_primitive(field.type) and table.num_rows:
                    table = table.set_column(place, field, pa.concat_arrays(table.column(place).chunks))
        super().__init__(table, table.column_names, table.num_rows)

    def _read(self, place: int, name: str) -> Column:
        if not str((array := self._native.column(place)).type).startswith(("date", "timestamp")):
            self._plain.add(place)
        return read_column(array, name)

    def _beside(self, rows: Ints | None, extra: Columns) -> DataFrame:
        table = self._native if rows is None else self._native.take(rows)
        for name, values in extra.items():
            table = table.append_column(name, [values])
        return table
