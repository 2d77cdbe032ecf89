"""Result tables, in the caller's data-frame library."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from betahat.support.arrays import Array

# A pandas, polars or pyarrow table, whichever the caller used.
DataFrame: TypeAlias = Any
# Arrays of numbers, and lists of text.
Columns: TypeAlias = Mapping[str, Array | Sequence[str | None]]


@lru_cache(maxsize=64)
def _pandas_labels(names: tuple[str, ...]) -> Any:
    import pandas as pd

    return pd.Index(names)


def _pandas_table(columns: Columns) -> DataFrame:
    import pandas as pd

    arrays = list(columns.values())
    others = [at for at, array in enumerate(arrays) if type(array) is not np.ndarray or array.dtype != float]
    if len(others) <= 1 < len(arrays) and len(arrays[0]) and all(type(arrays[at]) is list for at in others):
        # pandas takes a matrix much faster than separate columns, which shows in the time of a small fit.
        matrix = np.array(
            [np.empty(len(array)) if at in others else array for at, array in enumerate(arrays)]
        )
        frame = pd.DataFrame(matrix.T, columns=_pandas_labels(tuple(columns)).copy(deep=True), copy=False)
        for at in others:
            frame.isetitem(at, arrays[at])
        return frame
    # pandas would take an empty list for numbers.
    empty = [name for name, values in columns.items() if isinstance(values, list) and not values]
    return pd.DataFrame({**columns, **{name: pd.Series(dtype=str) for name in empty}})


def make_table(library: str, columns: Columns) -> DataFrame:
    if library == "pandas":
        return _pandas_table(columns)
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))
