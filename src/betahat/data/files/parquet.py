"""A Parquet file: its shape, its cells, and the order of its categoricals' levels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import polars as pl

from betahat.data.files.cells import Cells
from betahat.data.files.header import Header
from betahat.errors import DataError, gist

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise DataError(
            f"{path} cannot be read as Parquet, and may be damaged or cut short: {gist(error)}."
        ) from None


def scan(path: str, *, has_keys: bool = False) -> pl.LazyFrame:
    """With `has_keys`, folders that are named as in year=2024 give columns."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=has_keys)


def shape(path: str) -> tuple[int, pl.Schema]:
    """The number of rows, and the columns, from the footer alone."""
    with reading(path):
        stored = scan(path)
        return stored.select(pl.len()).collect().item(), stored.collect_schema()


def is_variable(name: str) -> bool:
    """pandas stores its row labels under such names."""
    return not name.startswith("__index_level_")


def header_of(names: Sequence[str]) -> Header:
    return Header(0, tuple(names), {name: (at,) for at, name in enumerate(names) if is_variable(name)})


def read_parquet(path: str) -> tuple[Cells, Header]:
    # Read from memory, no column can keep a view of the file.
    with reading(path), open(path, "rb") as file:
        frame = pl.read_parquet(file.read())
    return Cells(path, "parquet", frame, 1), header_of(frame.columns)


def stored_categories(path: str, name: str) -> tuple[list[str], bool] | None:
    """The levels, whose order polars does not keep, and whether they are ordered.

    None unless pandas or R wrote the file, since other writers give them no order.
    """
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
