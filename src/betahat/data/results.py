"""Result tables, in the caller's data-frame library."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from betahat.arrays import Array

# A pandas, polars or pyarrow table, whichever the caller used.
DataFrame: TypeAlias = Any
# Arrays of numbers, and lists of text.
Columns: TypeAlias = Mapping[str, Array | Sequence[str | None]]


def is_pandas_3() -> bool:
    import pandas as pd

    return int(pd.__version__.partition(".")[0]) >= 3


@lru_cache(maxsize=64)
def _pandas_text(names: tuple[str | None, ...]) -> Any:
    """Loops of small fits ask for the same names again and again."""
    import pandas as pd

    return pd.Index(names, dtype="str")


def _pandas_table(columns: Columns) -> DataFrame:
    import pandas as pd

    if not (is_pandas_3() and columns):
        return pd.DataFrame(columns)
    # The usual constructor would take a third of a small fit's time.
    from pandas.api.internals import create_dataframe_from_blocks

    values = list(columns.values())
    is_float = [isinstance(column, np.ndarray) and column.dtype == np.float64 for column in values]
    blocks = [
        (
            np.array([column])
            if isinstance(column, np.ndarray)
            else _pandas_text(tuple(column)).array.copy(),
            np.array([j]),
        )
        for j, column in enumerate(values)
        if not is_float[j]
    ]
    if any(is_float):
        blocks.append((np.array(list(compress(values, is_float))), np.flatnonzero(is_float)))
    index = pd.RangeIndex.from_range(range(len(values[0])))
    return create_dataframe_from_blocks(blocks, index, _pandas_text(tuple(columns)).view())


def make_table(library: str, columns: Columns) -> DataFrame:
    if library == "pandas":
        return _pandas_table(columns)
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))
