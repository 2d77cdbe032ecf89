"""Result tables, in the caller's data-frame library."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from betahat.support.arrays import Array, Floats

# A pandas, polars or pyarrow table, whichever the caller used.
DataFrame: TypeAlias = Any
# Arrays of numbers, and lists of text.
Columns: TypeAlias = Mapping[str, Array | Sequence[str | None]]


def degrees_column(df: Floats) -> Array:
    """Degrees of freedom as integers, unless some are effective ones, or NaN, which no integer can be."""
    return df.astype(np.int64) if np.isfinite(df).all() and (df == np.rint(df)).all() else df


def make_table(library: str, columns: Columns) -> DataFrame:
    if library == "pandas":
        import pandas as pd

        if not (height := len(next(iter(columns.values()), ()))):
            # pandas would take an empty list for numbers.
            return pd.DataFrame(
                {k: pd.Series(v, dtype=str if isinstance(v, list) else None) for k, v in columns.items()}
            )
        # Given its index and copies of the columns, pandas has less to infer and to rearrange.
        copies = {name: copy(values) for name, values in columns.items()}
        return pd.DataFrame(copies, index=pd.RangeIndex(height), copy=False)
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))
