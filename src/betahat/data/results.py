"""Result tables, in the caller's data-frame library."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from betahat.support.arrays import Array, Floats

# A pandas, polars or pyarrow table, whichever the caller used.
DataFrame: TypeAlias = Any
# Arrays of numbers, and lists of text.
Columns: TypeAlias = Mapping[str, Array | Sequence[str | None]]

# Up to this many rows, pandas spends longer on inferring a table's types than on copying its values.
_FEW_ROWS = 200


def degrees_column(df: Floats) -> Array:
    """Degrees of freedom as integers, unless some are effective ones, or NaN, which no integer can be."""
    return df.astype(np.int64) if np.isfinite(df).all() and (df == np.rint(df)).all() else df


@cache
def is_pandas_from(*version: int) -> bool:
    import pandas as pd

    return tuple(map(int, pd.__version__.split(".")[:2])) >= version


@lru_cache(maxsize=64)
def _pandas_labels(labels: tuple[str, ...], _storage: str) -> Any:
    import pandas as pd

    return pd.Index(labels, dtype=pd.StringDtype(na_value=np.nan))


@cache
def _block_constructor() -> Any:
    from pandas.api.internals import create_dataframe_from_blocks

    return create_dataframe_from_blocks


def _from_blocks(columns: Columns, height: int) -> DataFrame | None:
    """A pandas table of plain numbers and text, with nothing left to infer. None for any other columns."""
    import pandas as pd

    if not is_pandas_from(3):
        return None
    storage = pd.StringDtype(na_value=np.nan).storage  # The caller's options decide it.
    blocks, numbers, places = [], [], []
    for place, (name, values) in enumerate(columns.items()):
        if type(name) is not str or len(values) != height:
            return None
        if type(values) is np.ndarray and values.ndim == 1 and values.dtype == np.float64:
            numbers.append(values)
            places.append(place)
        elif type(values) is list and set(map(type, values)) == {str}:
            blocks.append((_pandas_labels(tuple(values), storage).array.copy(), np.array([place])))
        else:
            return None
    if numbers:
        blocks.append((np.array(numbers), np.array(places)))
    header = _pandas_labels(tuple(columns), storage)
    # Tables may share only a header that cannot be written to.
    header = header.view() if storage == "pyarrow" and is_pandas_from(3, 1) else header.copy(deep=True)
    return _block_constructor()(blocks, pd.RangeIndex.from_range(range(height)), header)


def make_table(library: str, columns: Columns) -> DataFrame:
    if library == "pandas":
        import pandas as pd

        if not (height := len(next(iter(columns.values()), ()))):
            # pandas would take an empty list for numbers.
            return pd.DataFrame(
                {k: pd.Series(v, dtype=str if isinstance(v, list) else None) for k, v in columns.items()}
            )
        if height <= _FEW_ROWS and (table := _from_blocks(columns, height)) is not None:
            return table
        # Given its index and copies of the columns, pandas has less to infer and to rearrange.
        copies = {name: copy(values) for name, values in columns.items()}
        return pd.DataFrame(copies, index=pd.RangeIndex(height), copy=False)
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))
