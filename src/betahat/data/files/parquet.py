"""Parquet and Feather files: their shape, their cells, their categoricals, and the keys in folders' names."""

import json
import os
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

import polars as pl

from betahat.data.files.cells import Cells, Labels
from betahat.data.files.header import Header
from betahat.data.files.numbers import plain_numbers
from betahat.errors import DataError, gist

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
# Marks a polars Categorical, whose levels have no order.
_FROM_POLARS = b"_PL_CATEGORICAL"


@contextmanager
def reading(path: str, kind: str = "Parquet") -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise DataError(
            f"{path} cannot be read as {kind}, and may be damaged or cut short: {gist(error)}."
        ) from None


def scan(path: str) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def partition_keys(paths: Sequence[str], root: str) -> list[list[pl.Expr]]:
    """For each file, the columns that folders below `root` give if they are named as in year=2024."""
    folders = (os.path.relpath(path, root or ".").split(os.sep)[:-1] for path in paths)
    pairs = ((name.partition("=") for name in names if "=" in name) for names in folders)
    keys = [{unquote(name): unquote(value) for name, _, value in found} for found in pairs]
    columns = {
        name: _typed_key(pl.Series([found.get(name) for found in keys], dtype=pl.String))
        for name in {name for found in keys for name in found}
    }
    return [
        [pl.lit(columns[name][at], columns[name].dtype).alias(name) for name in found]
        for at, found in enumerate(keys)
    ]


def _typed_key(values: pl.Series) -> pl.Series:
    """One type for all the files. Codes that a number would alter, such as 007, stay text."""
    values = values.replace("__HIVE_DEFAULT_PARTITION__", None)
    if values.str.contains(r"^-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?(e[-+][0-9]+)?$").all():
        return plain_numbers(values)
    if values.str.contains("(?i)^(true|false)$").all():
        return values.str.to_lowercase() == "true"
    moments = values.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    for typed in values.str.to_date("%Y-%m-%d", strict=False), moments:
        if typed.null_count() == values.null_count():
            return typed
    return values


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


def read_parquet(path: str) -> Cells:
    # Read from memory, no column can keep a view of the file.
    with reading(path), open(path, "rb") as file:
        return Cells(path, "parquet", pl.read_parquet(file.read()), 1)


def read_feather(path: str) -> Cells:
    with reading(path, "Feather"), open(path, "rb") as file:
        frame = pl.read_ipc(data := file.read())
    labels = {}
    categoricals = [name for name, dtype in frame.schema.items() if dtype == pl.Categorical]
    if _FROM_POLARS not in data and (categoricals or find_spec("pyarrow")):
        stored = _pyarrow(path).ipc.open_file(data).read_all()
        names = (name for name, dtype in frame.schema.items() if dtype != pl.Enum)
        labels = {name: _labels([stored[name]]) for name in names if _is_dictionary(stored[name])}
    return Cells(path, "Feather", frame, 1, labels=labels)


def _pyarrow(path: str) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise DataError(
            f"{path} has categoricals, and the order of their levels needs pyarrow. Install it."
        ) from None
    return pyarrow


def _is_dictionary(field: Any) -> bool:
    return hasattr(field.type, "ordered")


def _labels(parts: Iterable[Any]) -> Labels:
    levels, is_ordered = dict[Any, None](), False
    for part in parts:
        is_ordered = part.type.ordered
        for chunk in part.chunks:
            levels |= dict.fromkeys(chunk.dictionary.to_pylist())
    return Labels.of_levels(levels, is_ordered)


def stored_labels(path: str, column: pl.Series) -> Labels | None:
    """The levels of a Parquet file's categorical. polars keeps neither their order nor any but text."""
    if column.dtype in (pl.String, pl.Enum):
        return None
    with reading(path):
        stamp = os.path.abspath(path), os.stat(path).st_mtime_ns
        if (declared := _categoricals(*stamp)) is None:
            return None
        if column.dtype == pl.Categorical:
            return _levels(*stamp, column.name, None)
        return _levels(*stamp, column.name, declared[column.name]) if column.name in declared else None


@lru_cache(maxsize=32)
def _categoricals(path: str, _modified: int) -> dict[str, bool] | None:
    """Whether each is ordered. None unless Arrow wrote the file, since other writers give levels no order."""
    with open(path, "rb") as file:
        file.seek(-8, os.SEEK_END)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
        if b"parquet-cpp" not in file.read():
            return None
        file.seek(0)
        about = pl.read_parquet_metadata(file)
    # pandas' own record spares importing pyarrow.
    if "pandas" in about:
        return {
            column["field_name"]: bool((column["metadata"] or {}).get("ordered"))
            for column in json.loads(about["pandas"])["columns"]
            if column["pandas_type"] == "categorical"
        }
    if "ARROW:schema" not in about or not find_spec("pyarrow"):
        return {}
    arrow = _pyarrow(path)
    schema = arrow.ipc.read_schema(arrow.py_buffer(b64decode(about["ARROW:schema"])))
    return {field.name: field.type.ordered for field in schema if _is_dictionary(field)}


@lru_cache(maxsize=32)
def _levels(path: str, _modified: int, name: str, is_ordered: bool | None) -> Labels:
    """`is_ordered` is given for levels that are not text, whose order Parquet does not store."""
    if is_ordered is not None:
        values = scan(path).select(pl.col(name).unique().sort()).collect().to_series()
        return Labels.of_levels(values, is_ordered)
    with open(path, "rb") as file:
        stored = _pyarrow(path).parquet.ParquetFile(file)
        return _labels(stored.read_row_group(group, [name])[0] for group in range(stored.num_row_groups))
