"""The order of a categorical's levels in a Parquet file from pandas or R, which polars does not keep."""

import os
from functools import lru_cache

import polars as pl

from betahat.errors import DataError


def stored_categories(path: str, name: str) -> tuple[list[str], bool] | None:
    """The levels and whether they are ordered, or None if the file's writer gives them no order."""
    return _categories(os.path.abspath(path), name, os.stat(path).st_mtime_ns)


@lru_cache(maxsize=32)
def _categories(path: str, name: str, _modified: int) -> tuple[list[str], bool] | None:
    with open(path, "rb") as file:
        if not {"pandas", "r"} & pl.read_parquet_metadata(file).keys():
            return None
        try:
            from pyarrow.parquet import ParquetFile
        except ImportError:
            raise DataError(
                f"In {path}, column {name!r} is a categorical, and reading the order of its levels needs "
                "pyarrow. Install it."
            ) from None
        stored, levels = ParquetFile(file), dict[str, None]()
        for group in range(stored.num_row_groups):
            for chunk in stored.read_row_group(group, [name]).column(0).chunks:
                levels |= dict.fromkeys(chunk.dictionary.to_pylist())
        return list(levels), stored.schema_arrow.field(name).type.ordered
