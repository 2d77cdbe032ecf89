"""Result tables, in the caller's data-frame library."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from betahat.support.arrays import Array

# A pandas, polars or pyarrow table, whichever the caller used.
DataFrame: TypeAlias = Any
# Arrays of numbers, and lists of text.
Columns: TypeAlias = Mapping[str, Array | Sequence[str | None]]


def make_table(library: str, columns: Columns) -> DataFrame:
    if library == "pandas":
        import pandas as pd

        # pandas would take an empty list for numbers.
        empty = [name for name, values in columns.items() if isinstance(values, list) and not values]
        return pd.DataFrame({**columns, **{name: pd.Series(dtype=str) for name in empty}})
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))
